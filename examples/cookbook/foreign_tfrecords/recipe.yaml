# Someone else's TFRecords: shuffled, split, weighted and sharded anew. Their parser still reads them.
version: 1
source: {path: old}
splits: {fractions: {train: 0.8, validation: 0.2}}
weights: {label: image/class/label}
output: {statistics: true, shuffle: true}
