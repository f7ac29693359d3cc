"""A server at work: loading, queueing, and sharing itself among requests."""
