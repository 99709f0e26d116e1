"""Runs Flink and Spark on this machine, and fetches what they and Beam's job servers need."""
