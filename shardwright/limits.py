"""Limits well above real use, so that input past them is refused at once. docs/limits.md lists them."""

RECORD_BYTES = 2**31 - 1  # Protobuf's own limit for a message.
FEATURES = 100_000
CLASSES = 100_000
SPLITS = 1_000
RECIPE_BYTES = 16 << 20
RECIPE_NODES = 1_000_000  # With every YAML alias expanded.
NESTING = 32  # Of a recipe, of HDF5 groups, of compound types and of dicts in a pickle.
