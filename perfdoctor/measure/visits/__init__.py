"""A visit loads each run of a stage once, and times them together or in turn."""
