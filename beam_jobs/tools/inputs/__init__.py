"""Finds and reads the TFRecord files that the tools are given."""
