"""Plans a conversion, by comparing the input files and the recipe with the dataset. Start at `planner`."""
