"""What all four steps share: the run's context, its files, its errors and its results."""
