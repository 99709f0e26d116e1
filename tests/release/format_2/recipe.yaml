version: 1
source:
  files: {x: "sources/{site}/x_{run}.npy", table: "sources/{site}/events_{run}.csv"}
define: {energy: "sum(x)"}
where: "energy > 0"
features:
  id: {from: table/id}
  kind: {from: table/kind}
  weight: {from: table/weight}
  site: {}
  scaled: {expr: "x / energy", dtype: float32}
splits: {folds: 2, by: run, stratify: true}
weights: {label: kind, classes: [pion, muon, kaon], ignore: [unknown], times: weight}
output: {statistics: true}
