"""`shardwright sample`: a random sample of records."""
