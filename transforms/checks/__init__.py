"""Finds where a listing, or the arrays of a file, can be read in several ways. `convert` stops there."""
