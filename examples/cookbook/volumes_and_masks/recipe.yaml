# Volumes and their masks, cut into tiles. All tiles of a case go to one split.
version: 1
source:
  files: {image: "scans/imagesTr/{case}_0000.nii.gz", label: "scans/labelsTr/{case}.nii.gz"}
explode: {tiles: [64, 8, 6], edge: pad}
splits: {fractions: {train: 0.8, validation: 0.2}, by: case}
weights: {label: label}
output: {statistics: true}
