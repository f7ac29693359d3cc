"""One adapter a front end, and the bases that they share."""
