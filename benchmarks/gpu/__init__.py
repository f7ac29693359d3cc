"""The trial: perfdoctor against real engines on a real card. docs/gpu-trial.md describes it."""
