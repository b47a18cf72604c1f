"""Behaviour cloning: from logs to steps, from commands to actions, and from those to a network."""
