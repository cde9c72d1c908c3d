"""Programs for firmware: the C runtime, and what `export` writes beside it."""
