# A cut, particles selected and padded, and event weights times class weights.
version: 1
source: {path: "jets/{process}.parquet"}
define: {good: "part_pt > 0.5"}
where: "pt > 200 and abs(eta) < 2.4"
features:
  particles: {expr: "pad(stack(part_pt[good], part_eta[good]), 8)", dtype: float32}
weights: {label: process, classes: [qcd, top, w_jets], times: event_weight}
output: {shuffle: true}
