# Particle-flow events, as `shardwright compat mlpf` writes them.
#   shardwright convert 'DATA/raw/*.pkl' -o DATA/tfr/cand --recipe mlpf.yaml
version: 1
source:
  loader: beam_jobs.compat.mlpf_events:load
  loader_options: {target: cand}    # or gen
features:
  X: {shape: [null, 15]}
  y: {shape: [null, 5]}
weights:
  label: y
  column: 0         # the class of each row
  scheme: count
  scope: shard      # `dataset` counts over all chunks
  feature: w
output:
  files_per_shard: 100
  encoding: tensor
  names: chunk_{index}.tfrecords
