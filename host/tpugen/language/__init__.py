"""Generates text: cuts it into steps, compiles those together, and runs them."""
