version: 1
where: "f0 > -2 and abs(f1) < 2.4"   # It keeps 96%, so that the cut saves little writing.
features:
  f0: {}
  f1: {}
  f2: {}
  f3: {}
  f4: {}
  f5: {}
  f6: {}
  f7: {}
  y: {}
  radius: {expr: "sqrt(f2 * f2 + f3 * f3)"}
  log_f4: {expr: "log(abs(f4) + 1)"}
  ratio: {expr: "f5 / (abs(f6) + 1)"}
weights: {label: y}
