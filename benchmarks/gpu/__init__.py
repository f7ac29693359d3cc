"""The trial: perfdoctor against real engines on a real card. benchmarks/README.md describes it."""
