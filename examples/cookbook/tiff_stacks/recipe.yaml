# Microscope stacks and their masks, cut into tiles. All tiles of a case go to one split.
version: 1
source:
  files: {image: "stacks/images/{case}.tif", mask: "stacks/masks/{case}.tif"}
explode: {tiles: [64, 8, 6], edge: pad}
splits: {fractions: {train: 0.8, validation: 0.2}, by: case}
weights: {label: mask}
output: {statistics: true}
