"""Does all of a run that is not the pipeline: lock, compare with the dataset, retry, commit."""
