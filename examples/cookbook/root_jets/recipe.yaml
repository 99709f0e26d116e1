# A cut on the jets of one tree, with their particles selected and padded. Needs `pip install ".[root]"`.
version: 1
source: {path: "jets/{process}.root", tree: Jets}
define: {good: "part_pt > 0.5"}
where: "jet_pt > 200"
features:
  jet_pt: {}
  particles: {expr: "pad(stack(part_pt[good], part_eta[good]), 8)"}
weights: {label: process, classes: [qcd, top]}
output: {shuffle: true}
