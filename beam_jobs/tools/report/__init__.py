"""One self-contained HTML page about a dataset: no scripts, and nothing fetched from elsewhere."""
