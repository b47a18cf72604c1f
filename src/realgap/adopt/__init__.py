"""Adopt a policy that was trained elsewhere: wire its control step, try it, and find mistakes."""
