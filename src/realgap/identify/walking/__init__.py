"""System identification of a legged robot on the ground, from its joints and IMU alone."""
