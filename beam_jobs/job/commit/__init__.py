"""Changes a dataset whole or not at all: take a lock, `publish` a manifest, and then `place` its files."""
