"""A robot's camera has two renderers on purpose: `rays` to train in, and `opengl` to test in."""
