"""The reality gap on a grid of 4 by 4 cells."""
