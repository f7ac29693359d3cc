"""Profiles, prompts and captured requests."""
