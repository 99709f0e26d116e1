"""Holds the helpers that several source formats share."""
