"""Describes the matrix unit: the systolic array and all that feeds it."""
