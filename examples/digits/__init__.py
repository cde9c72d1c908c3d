"""A small CNN for 8×8 handwritten digits."""
