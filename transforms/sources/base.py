"""The earlier names of `api`, until every module uses the new ones."""

from transforms.sources.api import PARSED_DTYPES, UNNAMED, Constant, Field, ReadOptions, common_shape
from transforms.sources.api import ArraySource as Source
from transforms.sources.api import ContiguousArray as Place
from transforms.sources.api import ContiguousFields as PlainFile
from transforms.sources.api import Slices as Box

__all__ = [
    "PARSED_DTYPES",
    "UNNAMED",
    "Box",
    "Constant",
    "Field",
    "Place",
    "PlainFile",
    "ReadOptions",
    "Source",
    "common_shape",
]
