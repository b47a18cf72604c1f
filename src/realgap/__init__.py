"""Take a robot from simulation to reality."""
