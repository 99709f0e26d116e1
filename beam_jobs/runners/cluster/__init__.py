"""Submits the job to Flink, Spark or another portable runner."""
