"""What came out of a trial, for reading: the run, its store, its models, its comparisons and its review."""
