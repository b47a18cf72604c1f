"""Fits the simulator to logs."""
