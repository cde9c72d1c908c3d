"""Describes the vector unit: fp32 lanes under VLIW bundles."""
