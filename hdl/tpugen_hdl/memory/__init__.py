"""Describes the memories on the chip."""
