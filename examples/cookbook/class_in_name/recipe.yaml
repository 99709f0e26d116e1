# The class is in each file's name. The shuffle mixes the classes.
version: 1
source: {path: "raw/{label}_*.h5"}
weights: {label: label}
output: {statistics: true, shuffle: true}
