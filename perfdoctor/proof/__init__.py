"""Choosing and running experiments."""
