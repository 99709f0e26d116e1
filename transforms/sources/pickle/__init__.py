"""Reads pickles without running any code that they name."""

from transforms.sources.pickle.contents import object_arrays, object_source, open_source
from transforms.sources.pickle.unpickler import load_pickle

__all__ = ["load_pickle", "object_arrays", "object_source", "open_source"]
