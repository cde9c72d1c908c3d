"""Describes CMEM, a banked memory on the chip between the unified buffer and weight memory."""
