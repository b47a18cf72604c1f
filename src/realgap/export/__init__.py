"""Writes results for other programs."""
