"""Command lines and config files, taken apart."""
