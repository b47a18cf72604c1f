"""Tasks that find their way."""
