"""Servers that the user runs: finding them, and what they show without being sent any work."""
