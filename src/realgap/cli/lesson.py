"""`realgap lesson`."""
