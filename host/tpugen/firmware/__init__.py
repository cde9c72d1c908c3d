"""Exports programs for firmware. It holds the C runtime, and what `export` writes beside that."""
