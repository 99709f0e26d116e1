# What mlpf.yaml writes, with expressions in place of its loader.
#   shardwright convert 'DATA/raw/*.pkl' -o DATA/tfr/cand --recipe mlpf_no_loader.yaml
version: 1
define:
  keep: "`Xelem/typ` not in [2, 3]"
  inputs: "columns('Xelem/typ', 'Xelem/muon_csc_hits')[keep]"
  classes: "index(abs(`ycand/typ`[keep]), [0, 1, 2, 11, 13, 22, 130, 211])"
  targets: "stack(float32(classes), `ycand/eta`[keep], `ycand/phi`[keep], `ycand/e`[keep], `ycand/charge`[keep])"
features:           # NaN and values beyond 10,000 become 0
  X: {expr: "where(abs(inputs) <= 10000, inputs, 0)[:5000]", dtype: float32}
  y: {expr: "where(abs(targets) <= 10000, targets, 0)[:5000]", dtype: float32}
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
