# Several tags for each row, and a test file without them.
version: 1
source: {path: "{split}.csv"}
features:
  x: {expr: "columns('f1', 'f4')", dtype: float32}
  tags: {expr: "columns('forest', 'road')", dtype: uint8}
weights: {label: tags, multilabel: true}
