"""Makes raw/PROCESS_NUMBER.h5, where only a file's name tells its class."""

from pathlib import Path

import h5py
import numpy as np

random = np.random.default_rng(0)
Path("raw").mkdir(exist_ok=True)
for name in ("qcd_001", "qcd_002", "top_001", "w_jets_001", "w_jets_002"):
    with h5py.File(f"raw/{name}.h5", "w") as file:
        file["pt"] = random.exponential(100, size=6)
        file["constituents"] = random.normal(size=(6, 5, 3))
