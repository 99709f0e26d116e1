"""Flink and Spark on this machine, and the downloads that they and Beam's job servers need."""
