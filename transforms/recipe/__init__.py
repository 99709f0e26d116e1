"""Defines the recipe's keys (`model`), and loads a recipe from YAML or a dict (`load`)."""
