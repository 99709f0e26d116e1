# Inputs and labels in files of their own, for each split.
version: 1
source:
  files: {x: "arrays/X_{split}.npy", y: "arrays/y_{split}.npy"}
weights: {label: y}
output: {statistics: true}
