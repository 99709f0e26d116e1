version: 1
source: {path: sources}
weights: {label: kind}
output: {statistics: true, samples_per_shard: 4}
features: {id: {}, kind: {}, energy: {}}
