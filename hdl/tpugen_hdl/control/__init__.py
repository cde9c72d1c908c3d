"""Holds the blocks that fetch, dispatch and order instructions, and the registers."""
