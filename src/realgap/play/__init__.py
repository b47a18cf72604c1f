"""Watching a policy: in a window, in a browser or as a video."""
