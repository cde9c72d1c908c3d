"""Describes the SIMT core in Amaranth. `engine` joins its blocks in the order of their use."""
