"""Writes test programs for the whole core, without the compiler's tiling."""
