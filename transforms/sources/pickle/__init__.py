"""Reads pickles without running any code that they name."""

from transforms.sources.api import Format

FORMAT = Format(
    open="transforms.sources.pickle.contents:open_source",
    suffixes=(".pkl", ".pickle", ".pck", ".p", ".pklz"),
    signatures=(b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"),
    appendable=True,
    holds_gil=True,
)
