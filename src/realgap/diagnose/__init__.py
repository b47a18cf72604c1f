"""Finds wiring faults in logs before anything is fitted."""
