"""One module for each subcommand: its flags, and how its result is printed."""
