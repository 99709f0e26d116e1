# Tiles of 4 time steps, with the values that xarray shows. Needs `pip install ".[zarr]"`.
version: 1
source: {path: ocean.zarr}
explode: {tiles: [4, 16, 16]}
features:
  temperature: {dtype: float32}
  eddy: {}
weights: {label: eddy}
output: {statistics: true}
