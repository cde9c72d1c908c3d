"""Holds the passes that turn one graph into another."""
