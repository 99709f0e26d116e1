# Each folder of slices is one volume in Hounsfield units, with its patient's row of the sheet.
# No tag of the DICOM headers is stored unless it is listed, as in `modality: {from: "@Modality"}`.
# Needs `pip install ".[dicom]"`.
version: 1
source:
  path: "scans/{patient}"
  join:
    clinical: {path: clinical.csv, key: patient}
features:
  image: {shape: [null, 16, 16]}     # the number of slices varies
  age: {from: clinical/age}
  outcome: {from: clinical/outcome}
weights: {label: outcome}
