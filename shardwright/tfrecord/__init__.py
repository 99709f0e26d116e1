"""TFRecord files: framing, compression, reading and writing."""
