"""One short file a task."""
