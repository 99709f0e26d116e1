"""Implements `shardwright report`: one HTML page with no scripts, and nothing fetched from elsewhere."""
