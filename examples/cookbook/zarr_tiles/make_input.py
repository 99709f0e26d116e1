"""Makes ocean.zarr: a cube of temperatures packed as int16, with a gap, and a mask of eddies."""

import numpy as np
import xarray

random = np.random.default_rng(0)
kelvin = random.normal(285, 5, size=(8, 32, 48))
kelvin[:, :3, :3] = np.nan
axes = ("time", "lat", "lon")
ocean = xarray.Dataset(
    {"temperature": (axes, kelvin, {"units": "K"}), "eddy": (axes, (kelvin > 292).astype("uint8"))},
    {"time": np.arange(8), "lat": np.linspace(-8, 8, 32), "lon": np.linspace(0, 24, 48)},
)
packing = {"dtype": "int16", "scale_factor": 0.01, "add_offset": 285.0, "_FillValue": -32767}
ocean.to_zarr("ocean.zarr", encoding={"temperature": {**packing, "chunks": (4, 32, 32)}}, consolidated=False)
