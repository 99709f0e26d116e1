# Each recording is cut or padded to 1,000 frames, and no speaker is in both splits.
# Needs `pip install ".[audio]"`.
version: 1
source: {path: "recordings/{digit}_{speaker}_{take}.wav"}
features:
  audio: {expr: "pad(audio, 1000)"}
splits: {fractions: {train: 0.7, test: 0.3}, by: speaker}
weights: {label: digit}
output: {shuffle: true}
