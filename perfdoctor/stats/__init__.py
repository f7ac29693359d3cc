"""Intervals and sequential tests on plain numbers. Nothing here knows of engines or recordings."""
