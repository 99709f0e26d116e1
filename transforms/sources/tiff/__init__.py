"""Reads TIFF files. `source` makes the fields, `pixels` reads parts of them, `tags` gives their meaning."""
