"""The CPU, its quota and its load."""
