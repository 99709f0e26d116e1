"""Makes images/CASE.png and masks/CASE.png, with a background of 0, two classes, and 255 as void."""

from pathlib import Path

import numpy as np
from PIL import Image

random = np.random.default_rng(0)
for folder in ("images", "masks"):
    Path(folder).mkdir()
for case in range(6):
    mask = np.zeros((48, 64), "uint8")
    mask[4 + case : 20, 10:30] = 1
    mask[36:40, 50 : 52 + case] = 2
    mask[20:22, 10:30] = 255
    image = random.integers(0, (60, 120, 240), (*mask.shape, 3), "uint8")
    Image.fromarray(image).save(f"images/case{case}.png")
    Image.fromarray(mask).save(f"masks/case{case}.png")
