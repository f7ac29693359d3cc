"""The job of `gate`: two sides measured until a verdict is clear."""
