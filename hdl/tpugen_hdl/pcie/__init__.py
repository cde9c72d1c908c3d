"""Describes the PCIe shell, at the transaction layer."""
