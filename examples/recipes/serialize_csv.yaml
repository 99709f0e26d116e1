# A table in consecutive splits, as `shardwright compat serialize` writes it.
#   shardwright convert meta.csv -o OUT --recipe serialize_csv.yaml
version: 1
source:
  csv: {header: true}
leave_out: [0]    # the first column is an index
splits:
  ordered: {train: 15, eval: 4, test: 4}
output:
  samples_per_shard: 5
  float32: true
  names: "{split}_{index}.tfrecord"
