"""Runs a policy on a robot, under a guard."""
