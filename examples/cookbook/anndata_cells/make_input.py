"""Makes cells/donorN.h5ad: sparse counts, with each cell's type."""

from pathlib import Path

import anndata
import numpy as np
import pandas as pd
import scipy.sparse

random = np.random.default_rng(0)
Path("cells").mkdir(exist_ok=True)
with pd.option_context("future.infer_string", False):  # Not every anndata can write the strings of pandas 3.
    for donor in range(2):
        counts = scipy.sparse.csr_matrix(random.poisson(0.4, size=(12, 20)).astype("float32"))
        cells = anndata.AnnData(counts, {"cell_type": ["B cell", "T cell", "monocyte"] * 4})
        cells.write_h5ad(f"cells/donor{donor}.h5ad")
