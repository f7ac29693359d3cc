"""The text and the attachment of a bug report."""
