"""Makes a Parquet table in key=value folders, such as visits/site=north/year=2024/."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

rows = np.arange(36)
table = pa.table(
    {
        "dose": np.random.default_rng(0).normal(size=len(rows)),
        "label": rows % 3,
        "site": np.where(rows < 20, "north", "south"),
        "year": 2024 + rows % 2,
    }
)
pq.write_to_dataset(table, "visits", ["site", "year"], basename_template="part-{i}.parquet")
