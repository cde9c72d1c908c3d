"""Describes the Wishbone shell."""
