"""Reads each source format. `base` says what a reader provides, and `formats` lists the readers."""
