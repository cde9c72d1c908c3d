"""Joins chips, by links that retry, a router, and a unit that sends and lands packets."""
