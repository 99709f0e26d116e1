"""Makes NIfTI volumes in scans/imagesTr, with their masks in scans/labelsTr."""

from pathlib import Path

import nibabel
import numpy as np

random = np.random.default_rng(0)
for folder in ("imagesTr", "labelsTr"):
    Path("scans", folder).mkdir(parents=True, exist_ok=True)
for number in range(8):
    image = random.integers(1000, size=(70 + number, 8, 6), dtype="int16")
    mask = (image > 900).astype("uint8")
    nibabel.save(nibabel.Nifti1Image(image, np.eye(4)), f"scans/imagesTr/liver_{number}_0000.nii.gz")
    nibabel.save(nibabel.Nifti1Image(mask, np.eye(4)), f"scans/labelsTr/liver_{number}.nii.gz")
