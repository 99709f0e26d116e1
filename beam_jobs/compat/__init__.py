"""Stands in for the scripts that Shardwright replaces. Their flags are in cli/compat.py."""
