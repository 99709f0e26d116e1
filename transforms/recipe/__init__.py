"""The recipe: its keys (`model`), and loading one from YAML or a dict (`load`)."""
