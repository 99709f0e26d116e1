# Only tiles with foreground, and 255 as void. Read with normalise=["image"] and class_index=True.
version: 1
source:
  files: {image: "images/{case}.png", mask: "masks/{case}.png"}
explode: {tiles: [16, 16]}
where: "any((mask > 0) & (mask != 255))"
weights: {label: mask, ignore: [255], scheme: median_frequency}
output: {statistics: true}
