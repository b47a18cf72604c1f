"""The nouns that every stage shares. NumPy only."""
