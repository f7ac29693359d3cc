"""The job of `watch`: a running server under its own traffic."""
