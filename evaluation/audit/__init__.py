"""What is wrong with a dataset or a split, before any training."""
