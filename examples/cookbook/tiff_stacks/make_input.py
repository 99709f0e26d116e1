"""Makes TIFF stacks in stacks/images, with their masks in stacks/masks."""

from pathlib import Path

import numpy as np
import tifffile

random = np.random.default_rng(0)
for folder in ("images", "masks"):
    Path("stacks", folder).mkdir(parents=True, exist_ok=True)
for number in range(8):
    image = random.integers(1000, size=(70 + number, 8, 6), dtype="uint16")
    tifffile.imwrite(f"stacks/images/well{number}.tif", image)
    tifffile.imwrite(f"stacks/masks/well{number}.tif", (image > 900).astype("uint8"))
