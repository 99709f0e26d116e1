"""One run around the pipeline: lock, compare with the dataset, convert, commit."""
