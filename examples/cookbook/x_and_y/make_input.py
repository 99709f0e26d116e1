"""Makes arrays/X_train.npy, y_train.npy, X_test.npy and y_test.npy."""

from pathlib import Path

import numpy as np

random = np.random.default_rng(0)
Path("arrays").mkdir(exist_ok=True)
for split, rows in (("train", 30), ("test", 12)):
    np.save(f"arrays/X_{split}.npy", random.normal(size=(rows, 4)).astype("float32"))
    np.save(f"arrays/y_{split}.npy", np.arange(rows) % 3)
