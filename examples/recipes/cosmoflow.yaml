# Simulated universes, one file for each tile, as `shardwright compat cosmoflow` writes them.
#   shardwright convert 'DATA/**/*hdf5' -o OUT --recipe cosmoflow.yaml
version: 1
features:
  x: {from: full, encoding: raw}
  y: {from: unitPar, per: file, dtype: float32, encoding: list}
explode: {tiles: [128, 128, 128]}
# To divide whole universes among subfolders, add this, and start `names` with {split}/.
# splits: {fractions: {train: 0.8, validation: 0.2}, by: file}
output:
  samples_per_shard: 1
  names: "{stem}_{index:03d}.tfrecord"
  bookkeeping: beside    # the trainer takes every entry of the folder for a shard
