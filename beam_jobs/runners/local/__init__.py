"""DirectRunner on every core of this machine."""
