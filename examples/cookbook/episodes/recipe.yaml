# An HDF5 group for each episode. Each step is a sample; with `explode: file`, each episode is.
version: 1
source: {path: robot/demos.hdf5, groups: "data/{demo}"}
explode: rows
splits: {fractions: {train: 0.8, validation: 0.2}, by: demo}
output: {statistics: true}
