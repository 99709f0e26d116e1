# Each entry of `images` is a sample, with its JPEG as it is and all the annotations that point to it.
version: 1
source:
  path: "annotations/instances_{split}.json#/images"
  join:
    objects: {path: "annotations/instances_{split}.json#/annotations", key: {id: image_id}, many: true}
  allow: [.]                                     # the pictures lie outside annotations/
features:
  image: {from: file_name, path: "../{split}/{}", load: bytes}
  boxes: {from: objects/bbox, dtype: float32}    # (n, 4), and (0, 4) for an image without any
  kinds: {from: objects/category_id}
weights: {label: kinds}
