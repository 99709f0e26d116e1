"""Step 2: settle one schema for all files, and cut their arrays into ranges of samples."""
