version: 1
define: {good: "part_pt > 0.5"}
where: "pt > 200 and abs(eta) < 2.4"
features:
  pt: {}
  eta: {}
  event_weight: {}
  process: {}
  parts: {expr: "pad(stack(part_pt[good], part_eta[good], part_phi[good]), 64)", encoding: raw}
weights: {label: process, times: event_weight, feature: w}
