"""Tasks on legs, wheels and rotors."""
