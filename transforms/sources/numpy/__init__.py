"""Reads NumPy's NPY and NPZ files."""
