"""Helpers that several source formats share."""
