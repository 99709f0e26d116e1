"""Sets limits well above real use, so that input past them is refused at once. See docs/limits.md."""

FEATURES = 100_000
CLASSES = 100_000
SPLITS = 250  # A worker keeps a file open for each.
RECIPE_BYTES = 16 << 20
RECIPE_NODES = 1_000_000  # With every YAML alias expanded.
NESTING = 32  # Of a recipe, of HDF5 groups, of compound types and of dicts in a pickle.
NPY_HEADER_BYTES = 1 << 20  # Room for about 40,000 named columns.
# What must be decoded whole (a pickle, an object array) may expand to the larger of these two.
EXPANDED_BYTES = 1 << 30
EXPANSION_RATIO = 200
CSV_ROW_BYTES = 64 << 20  # Ends the search for a closing quote.


def most_expanded(stored_bytes: int) -> int:
    """Return the most bytes that something of this stored size may take once it is decoded."""
    return max(EXPANDED_BYTES, EXPANSION_RATIO * stored_bytes)
