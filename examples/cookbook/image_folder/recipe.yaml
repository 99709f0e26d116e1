# A folder of photos for each split and class. Convert with --skip-bad 1, since one is broken.
version: 1
source: {path: "photos/{split}/{label}/*"}
weights: {label: label}
output: {statistics: true, shuffle: true}
