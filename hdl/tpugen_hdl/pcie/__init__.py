"""The PCIe shell, at the transaction layer."""
