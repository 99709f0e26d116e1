"""Stand-ins for the scripts that Shardwright replaces."""
