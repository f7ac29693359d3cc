"""Driving the front ends of llama.cpp."""
