"""Taking what is private out of a recording."""
