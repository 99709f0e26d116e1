"""Frames, compresses, reads and writes TFRecord files."""
