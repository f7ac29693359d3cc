"""Each run's figures, and the ratios between runs."""
