# MINERvA events, every feature as raw bytes, in files that `shardwright compat examine` reads.
#   shardwright convert DATA/hdf5 -o OUT --recipe minerva.yaml
version: 1
features:
  eventids: {from: event_data/eventids, dtype: int64}
  hitimes-u: img_data/hitimes-u
  hitimes-v: img_data/hitimes-v
  hitimes-x: img_data/hitimes-x
  planecodes: {from: vtx_data/planecodes, dtype: int32}
  segments: vtx_data/segments
  zs: vtx_data/zs
  Q2: gen_data/Q2
  W: gen_data/W
  current: gen_data/current
  int_type: gen_data/int_type
  targetZ: gen_data/targetZ
  x: gen_data/x
  y: gen_data/y
  esum_chgdkaons: hadro_data/esum_chgdkaons
  esum_chgdpions: hadro_data/esum_chgdpions
  esum_hadmultmeas: hadro_data/esum_hadmultmeas
  esum_neutpions: hadro_data/esum_neutpions
  esum_neutrons: hadro_data/esum_neutrons
  esum_others: hadro_data/esum_others
  esum_protons: hadro_data/esum_protons
  n_chgdkaons: hadro_data/n_chgdkaons
  n_chgdpions: hadro_data/n_chgdpions
  n_hadmultmeas: hadro_data/n_hadmultmeas
  n_neutpions: hadro_data/n_neutpions
  n_neutrons: hadro_data/n_neutrons
  n_others: hadro_data/n_others
  n_protons: hadro_data/n_protons
  esum_electrons: lepto_data/esum_electrons
  esum_muons: lepto_data/esum_muons
  esum_taus: lepto_data/esum_taus
  n_electrons: lepto_data/n_electrons
  n_muons: lepto_data/n_muons
  n_taus: lepto_data/n_taus
  # The source also has gen_data/E, gen_data/leptE and gen_data/sig_type.
splits:
  fractions: {train: 0.8, valid: 0.1, test: 0.1}
  by: eventids    # an event stays in its split, whichever file holds it
output:
  encoding: raw
  compression: gzip
  names: "{stem}_{index:06d}_{split}.tfrecord.gz"
