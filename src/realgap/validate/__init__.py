"""Judges a policy on robots that it was not trained on."""
