"""The job of `compare`."""
