"""Benchmarks of `perfdoctor tune`."""
