# A table whose rows go through handlers. A column without a handler is left out.
#   shardwright convert meta.csv -o OUT --recipe serialize_handlers.yaml
version: 1
source:
  handlers:
    path: serialize_handlers.py:name_and_folder
    label: serialize_handlers.py:label_and_confidence
    score: {delegate_to: label}    # writes nothing itself
splits:
  ordered: {train: 15, eval: 4, test: 4}
output:
  samples_per_shard: 5
  float32: true
  names: "{split}_{index}.tfrecord"
