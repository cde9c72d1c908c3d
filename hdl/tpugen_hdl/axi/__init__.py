"""The AXI shell."""
