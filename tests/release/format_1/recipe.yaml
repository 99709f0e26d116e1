version: 1
source: {path: sources/*.csv}
features:
  id: {}
  kind: {}
  mass: {}
  hits: {load: array, shape: [null, 3]}
splits: {fractions: {train: 0.7, test: 0.3}}
weights: {label: kind}
output: {samples_per_shard: 4, statistics: true}
