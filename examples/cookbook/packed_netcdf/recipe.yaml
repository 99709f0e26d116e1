# Each time step is a sample, with the values that xarray shows.
version: 1
source: {path: weather}
output: {statistics: true}
