"""What a trial asks: its specification, its cohort, its splits, the graph of its models, and its file."""
