"""FITS images and tables. astropy parses the headers, and the values are read in parts."""

from transforms.sources.api import Format

FORMAT = Format(
    open="transforms.sources.fits.source:Hdu",
    suffixes=(".fits", ".fit", ".fts", ".fz"),
    signatures=(b"SIMPLE  =",),
    options={"hdu": int | str},
)
