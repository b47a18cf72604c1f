"""Engines that step the physics in place of MuJoCo's own batch on the CPU."""
