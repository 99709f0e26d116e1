"""Makes rain.csv: the daily rainfall of three stations, one after another."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
stations = np.repeat(["coast", "hills", "plain"], 100)
pd.DataFrame({"station": stations, "rain": random.exponential(4, 300).round(1)}).to_csv(
    "rain.csv", index=False
)
