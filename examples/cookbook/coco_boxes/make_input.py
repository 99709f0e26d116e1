"""Makes train/, val/ and annotations/instances_SPLIT.json, laid out as COCO is."""

import json
from pathlib import Path

import numpy as np
from PIL import Image

CATEGORIES = [{"id": 1, "name": "person"}, {"id": 3, "name": "car"}, {"id": 18, "name": "dog"}]
random = np.random.default_rng(0)
Path("annotations").mkdir()
for split, ids in {"train": range(12), "val": range(12, 16)}.items():
    Path(split).mkdir()
    images, annotations = [], []
    for id in ids:
        images.append({"id": id, "file_name": f"{id:012}.jpg", "width": 48, "height": 32})
        Image.fromarray(random.integers(256, size=(32, 48, 3), dtype="uint8")).save(f"{split}/{id:012}.jpg")
        for _ in range(id % 4):
            box, category = random.integers(1, 60, 4) / 4, CATEGORIES[random.integers(3)]["id"]
            annotations.append({"image_id": id, "bbox": box.tolist(), "category_id": category})
    random.shuffle(annotations)
    document = {"images": images, "annotations": annotations, "categories": CATEGORIES}
    Path(f"annotations/instances_{split}.json").write_text(json.dumps(document))
