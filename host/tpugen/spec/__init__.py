"""The single source for the configuration, the instruction set and the register map."""
