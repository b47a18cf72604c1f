"""Improves a policy from its runs on the robot."""
