"""Step 1: list the source files, open each, and choose the arrays that become features."""
