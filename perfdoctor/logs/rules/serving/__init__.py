"""The lines of a server at work: requests, and the loads and unloads between them."""
