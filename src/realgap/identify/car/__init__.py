"""A car's motor, steering and tyres, fitted to its commands and its poses on a level floor."""
