"""The loads and requests of a log, followed line by line in constant memory."""
