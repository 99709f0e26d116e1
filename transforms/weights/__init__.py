"""Step 3: assign samples to splits, and count the classes that the weights come from."""
