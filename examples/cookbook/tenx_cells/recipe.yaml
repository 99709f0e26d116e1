# Each cell is a sample: its dense counts, its barcode, and its type from the file's name.
version: 1
source: {path: "sorted/{label}_*.h5"}
weights: {label: label}
output: {statistics: true, shuffle: true}
