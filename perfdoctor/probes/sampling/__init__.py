"""Load over time, by run and phase."""
