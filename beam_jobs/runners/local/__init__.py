"""Runs a pipeline with DirectRunner, on every core of this machine."""
