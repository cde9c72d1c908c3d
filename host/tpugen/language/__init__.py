"""Generates text: it cuts the text into steps, compiles the steps together, and runs them."""
