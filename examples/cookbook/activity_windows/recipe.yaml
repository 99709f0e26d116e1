# Windows within each subject, labelled by their most common activity. Read with ds.fold(0) to ds.fold(4).
version: 1
source: {path: motion.csv}
explode: {tiles: [32], stride: 16, edge: drop, within: subject}
features:
  x: {expr: "stack(ax, ay, az)", dtype: float32}
  activity: {expr: "mode(activity)"}
splits: {folds: 5, by: subject, stratify: true}
weights: {label: activity}
