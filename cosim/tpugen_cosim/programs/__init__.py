"""Test programs for the whole core, written without the compiler's tiling."""
