"""Makes scans/PATIENT/, each a CT series whose file names are out of order, and the sheet clinical.csv."""

from pathlib import Path

import numpy as np
from pydicom import Dataset, uid

random = np.random.default_rng(0)
sheet = ["patient,age,outcome"]
for number in range(1, 7):
    patient, series = f"P{number:03}", uid.generate_uid()
    Path("scans", patient).mkdir(parents=True)
    for name, position in enumerate(random.permutation(3 + number)):
        file = Dataset()
        file.SOPClassUID, file.SOPInstanceUID = uid.CTImageStorage, uid.generate_uid()
        file.SeriesInstanceUID, file.Modality, file.PatientName = series, "CT", f"Patient^{number}"
        file.ImageOrientationPatient, file.PixelSpacing = [1, 0, 0, 0, 1, 0], [0.7, 0.7]
        file.ImagePositionPatient = [0, 0, 2.5 * position]
        file.RescaleSlope, file.RescaleIntercept = 1, -1024
        file.set_pixel_data(random.integers(3000, size=(16, 16), dtype="uint16"), "MONOCHROME2", 12)
        file.save_as(f"scans/{patient}/IM{name}", enforce_file_format=True)
    sheet.append(f"{patient},{random.integers(40, 90)},{'benign' if number % 3 else 'malignant'}")
Path("clinical.csv").write_text("\n".join(sheet) + "\n")
