"""Experiments on a real client against a scripted API."""
