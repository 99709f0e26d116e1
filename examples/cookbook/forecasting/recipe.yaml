# From a week of past values to the next day's, with the rare wet days weighted up.
version: 1
source: {path: rain.csv}
explode: {tiles: [8], stride: 1, within: station}
features:
  past: {expr: "rain[:7]", dtype: float32}
  tomorrow: {expr: "rain[7]", dtype: float32}
target: tomorrow
weights: {label: tomorrow, bins: [0, 2, 10, 100]}
