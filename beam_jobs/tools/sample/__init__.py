"""Implements `shardwright sample`, which copies a random sample of records."""
