"""Readers for each source format. `base` says what they provide."""
