"""Parses each subcommand's flags and prints its result, in a module of the subcommand's name."""
