"""Makes jets/PROCESS.root: a tree with an entry for each jet, and a second tree about the run."""

from pathlib import Path

import awkward
import numpy as np
import uproot

random = np.random.default_rng(0)
Path("jets").mkdir()
for process, count in (("qcd", 150), ("top", 40)):
    particles = random.integers(0, 12, count)
    branches = {
        "jet_pt": random.uniform(100, 600, count).astype("float32"),
        "part_pt": awkward.unflatten(random.exponential(2, particles.sum()).astype("float32"), particles),
        "part_eta": awkward.unflatten(random.normal(0, 0.3, particles.sum()).astype("float32"), particles),
    }
    with uproot.recreate(f"jets/{process}.root") as file:
        types = {"jet_pt": "float32", "part_pt": "var * float32", "part_eta": "var * float32"}
        file.mktree("Jets", types).extend(branches)
        file.mktree("Runs", {"events": "int64"}).extend({"events": np.array([count])})
