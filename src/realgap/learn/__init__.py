"""Trains a policy."""
