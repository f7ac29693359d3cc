"""The jobs of `check` and `warm`."""
