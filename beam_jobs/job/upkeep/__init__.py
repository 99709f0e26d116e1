"""The commands that look after a dataset without its sources, one to a module."""
