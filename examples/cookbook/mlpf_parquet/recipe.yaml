# MLPF's Parquet files, to the TFDS folder that its training code opens:
#   shardwright convert --recipe recipe.yaml -o out
#   shardwright export out --to array_record --name clic_edm_ttbar_pf -o tfds/clic_edm_ttbar_pf/1/3.2.0
version: 1
source: {path: "events/*.parquet"}
define:
  types: "[0, 211, 130, 22, 11, 13]"   # a particle's class is the place of its type in this list
  targets: "concatenate([ytarget_track, ytarget_cluster])"
  candidates: "concatenate([ycand_track, ycand_cluster])"
where: "len(targets) > 0"
features:
  X: {expr: "concatenate([transpose(pad(transpose(X_track), 17)), X_cluster])"}   # tracks get a 17th column
  ytarget: {expr: "concatenate([index(targets[:, :1], types), targets[:, 1:]], axis=1)"}
  ycand: {expr: "concatenate([index(candidates[:, :1], types), candidates[:, 1:]], axis=1)"}
  genmet: {expr: "sum(genmet)"}        # a list of one value becomes that value
  genjets: {from: genjet}
  targetjets: {from: targetjet}
splits: {fractions: {train: 0.8, test: 0.2}}
output: {float32: true, encoding: list}   # TFDS gives lists as writable arrays, which MLPF needs
