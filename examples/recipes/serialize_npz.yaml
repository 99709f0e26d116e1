# The first rows of x_train, y_train, x_test and y_test, as `shardwright compat serialize` writes them.
#   shardwright convert data.npz -o OUT --recipe serialize_npz.yaml
version: 1
features:
  X: {from: "x_{split}", encoding: raw}
  y: {from: "y_{split}", encoding: list}
splits:
  names: [train, test]
  limit: {train: 23, test: 7}
output:
  samples_per_shard: 5
  compression: gzip
  names: "{split}_{index}.tfrecord"
