"""Parses each command's flags and prints its result. `main.COMMANDS` says which module has which."""
