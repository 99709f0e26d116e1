"""`shardwright init`: `propose` finds the recipe that fits some files, and `render` writes it down."""
