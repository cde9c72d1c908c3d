"""Describes the AXI shell."""
