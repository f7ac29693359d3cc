"""A recording to its result: differences, findings, the account and the verdict."""
