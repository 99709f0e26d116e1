"""Step 4: plan the shards, then load, encode and write them."""
