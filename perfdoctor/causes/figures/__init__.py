"""Causes that rest on figures alone, and need no known wording."""
