"""The memories on the chip."""
