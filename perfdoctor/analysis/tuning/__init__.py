"""What a recording of `tune` comes to."""
