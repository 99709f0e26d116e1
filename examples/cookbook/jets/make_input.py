"""Makes jets/PROCESS.parquet: a row for each jet, with ragged lists of its particles and an event weight."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet

random = np.random.default_rng(0)
Path("jets").mkdir()
for process, count in (("qcd", 150), ("top", 40), ("w_jets", 20)):
    particles = random.integers(0, 12, count)
    columns = {
        "pt": random.uniform(100, 600, count),
        "eta": random.normal(0, 1.5, count),
        "event_weight": random.normal(1, 0.6, count),
        "part_pt": [random.exponential(2, length) for length in particles],
        "part_eta": [random.normal(0, 0.3, length) for length in particles],
    }
    pyarrow.parquet.write_table(pa.table(columns), f"jets/{process}.parquet")
