"""Simulate the cost of a modified session with a model of the prompt cache."""
