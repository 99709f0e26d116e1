"""Reads NumPy's NPY and NPZ files."""

from transforms.sources.api import Format

NPY = Format(open="transforms.sources.numpy.npy:open_source", suffixes=(".npy",), signatures=(b"\x93NUMPY",))

NPZ = Format(
    open="transforms.sources.numpy.npz:open_source",
    suffixes=(".npz",),
    signatures=(b"PK\x03\x04", b"PK\x05\x06"),
    has_conventions=True,
)
