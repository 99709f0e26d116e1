"""Makes shards/SPLIT-NUMBER.tar, in which each KEY.jpg is followed by its class in KEY.cls."""

import io
import tarfile
from pathlib import Path

import numpy as np
from PIL import Image

random = np.random.default_rng(0)
Path("shards").mkdir()
for shard, name in enumerate(["train-000000", "train-000001", "val-000000"]):
    with tarfile.open(f"shards/{name}.tar", "w") as tar:
        for key in range(10 * shard, 10 * shard + 10):
            photo = io.BytesIO()
            Image.fromarray(random.integers(256, size=(24, 24, 3), dtype="uint8")).save(photo, "JPEG")
            for suffix, data in {"jpg": photo.getvalue(), "cls": b"%d" % (key % 3)}.items():
                member = tarfile.TarInfo(f"{key:06}.{suffix}")
                member.size = len(data)
                tar.addfile(member, io.BytesIO(data))
