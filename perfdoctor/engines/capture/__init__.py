"""From a script to the run that it makes."""
