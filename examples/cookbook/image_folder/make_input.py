"""Makes photos/SPLIT/CLASS/NAME: JPEGs and PNGs of mixed sizes, stray files, and one broken image."""

from pathlib import Path

import numpy as np
from PIL import Image

random = np.random.default_rng(0)
for split in ("train", "test"):
    for animal, count in (("cat", 4), ("dog", 2)):
        folder = Path("photos", split, animal)
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            pixels = random.integers(256, size=(20 + number, 30 - number, 3), dtype="uint8")
            Image.fromarray(pixels).save(folder / f"{number}.{'png' if number % 2 else 'jpg'}")
Path("photos/train/cat/Thumbs.db").write_bytes(bytes(16))
Path("photos/train/dog/notes.txt").write_text("Taken in May.\n")
Path("photos/train/dog/broken.jpg").write_bytes(Path("photos/train/dog/0.jpg").read_bytes()[:400])
