"""What rounds of several clients, turns or batches come to."""
