"""This package is the one source of the configuration, instruction set and register map."""
