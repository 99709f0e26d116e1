# Each cell is a sample: its dense row of X, and its columns of obs.
version: 1
source: {path: cells}
weights: {label: obs/cell_type}
output: {statistics: true}
