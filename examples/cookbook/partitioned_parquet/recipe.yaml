# The keys of the folders, site and year, become features.
version: 1
source: {path: visits}
weights: {label: label}
output: {statistics: true}
