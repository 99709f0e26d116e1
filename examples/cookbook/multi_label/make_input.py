"""Makes a competition's tables: train.csv has a column of 0 and 1 for each tag, and test.csv has no tags."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
for split, rows in (("train", 120), ("test", 30)):
    table = pd.DataFrame(random.normal(size=(rows, 4)).round(3), columns=["f1", "f2", "f3", "f4"])
    if split == "train":
        table[["forest", "water", "road"]] = (random.random((rows, 3)) < [0.6, 0.2, 0.05]).astype(int)
    table.to_csv(f"{split}.csv", index=False)
