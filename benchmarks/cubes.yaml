version: 1
features:
  x: {from: full}
  y: {from: unitPar, per: file, encoding: list}
explode: {tiles: [128, 128, 128]}
