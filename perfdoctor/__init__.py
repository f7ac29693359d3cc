"""Find out why llama.cpp is slower than it should be, and prove the cause."""

__version__ = "0.2.0"
