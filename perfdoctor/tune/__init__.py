"""The job of `tune`."""
