"""The job of `history`, and what a gate remembers: figures over builds, and where they moved."""
