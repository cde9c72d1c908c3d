"""Holds the SIMT core's part of the regression."""
