"""`realgap deploy`."""
