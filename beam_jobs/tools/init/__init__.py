"""A first recipe for a set of files: `looking` finds what fits them, and `text` writes it down."""
