"""Students of a trained teacher: a smaller network, one with a history, and one with a camera."""
