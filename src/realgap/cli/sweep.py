"""`realgap sweep`."""
