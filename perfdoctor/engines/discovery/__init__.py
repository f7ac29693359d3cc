"""What is installed, and what it can do, learnt without loading a model."""
