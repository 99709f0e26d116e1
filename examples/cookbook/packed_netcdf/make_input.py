"""Makes weather/YEAR.nc: temperatures packed as int16, each file with its own scale, and with gaps."""

from pathlib import Path

import numpy as np
import xarray

random = np.random.default_rng(0)
Path("weather").mkdir(exist_ok=True)
for year, scale in ((2023, 0.01), (2024, 0.02)):
    kelvin = random.normal(285, 10, size=(5, 4, 6))
    kelvin[0, 0, 0] = np.nan
    packing = {"dtype": "int16", "scale_factor": scale, "add_offset": 285.0, "_FillValue": -32767}
    weather = xarray.Dataset({"t2m": (("time", "lat", "lon"), kelvin)}, {"time": np.arange(5)})
    weather.to_netcdf(f"weather/{year}.nc", encoding={"t2m": packing})
