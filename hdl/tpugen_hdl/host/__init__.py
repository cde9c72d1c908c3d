"""Holds what lies between the core and the memories outside it."""
