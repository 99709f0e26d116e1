# particles.csv holds made-up measurements of three kinds of particle, some far rarer than others.
version: 1
source:
  path: particles.csv
features: [momentum, energy_ratio, hits, particle]
splits:
  fractions: {train: 0.8, validation: 0.1, test: 0.1}
  by: event          # the particles of one event stay in one split
weights:
  label: particle
output:
  float32: true
  statistics: true
