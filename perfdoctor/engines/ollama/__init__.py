"""Ollama: its store, its API, and the server that the user runs."""
