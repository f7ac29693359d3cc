"""Slices that are rounds of several clients, turns or batches."""
