"""Slices of work on live engines: their plan, order and budget."""
