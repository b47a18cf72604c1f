"""Tasks of classic control."""
