"""The Wishbone shell."""
