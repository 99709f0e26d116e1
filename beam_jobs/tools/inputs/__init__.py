"""Finding and reading the TFRecord files that the tools are given."""
