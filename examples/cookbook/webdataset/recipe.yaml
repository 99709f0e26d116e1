# A tar counts as a folder, and is not unpacked. Run again when a further tar has come, and it is appended.
version: 1
source:
  files:
    image: "shards/{split}-{shard}.tar/{key}.jpg"
    label: "shards/{split}-{shard}.tar/{key}.cls"
features: [image, label]
weights: {label: label}
