"""Holds the graph, its operators with the meaning of each in numpy, and its rewrites."""
