"""Makes robot/demos.hdf5, with a group for each episode."""

from pathlib import Path

import h5py
import numpy as np

random = np.random.default_rng(0)
Path("robot").mkdir(exist_ok=True)
with h5py.File("robot/demos.hdf5", "w") as file:
    for number in range(12):
        steps = 3 + number % 4
        file[f"data/demo_{number}/obs/joints"] = random.normal(size=(steps, 7))
        file[f"data/demo_{number}/actions"] = random.normal(size=(steps, 2))
