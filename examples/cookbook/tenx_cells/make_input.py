"""Makes sorted/TYPE_N.h5 as 10x's Cell Ranger writes them: genes by cells, for one type of cell each."""

from pathlib import Path

import h5py
import numpy as np
import scipy.sparse

random = np.random.default_rng(0)
Path("sorted").mkdir(exist_ok=True)
for name in ("b_cells_1", "monocytes_1", "monocytes_2"):
    counts = scipy.sparse.csc_matrix(random.poisson(0.4, size=(20, 8)).astype("int32"))
    with h5py.File(f"sorted/{name}.h5", "w") as file:
        for part in ("data", "indices", "indptr", "shape"):
            file[f"matrix/{part}"] = getattr(counts, part)
        file["matrix/barcodes"] = np.array([f"AAAC{cell}-1" for cell in range(8)], "S")
        file["matrix/features/name"] = np.array([f"gene{gene}" for gene in range(20)], "S")
