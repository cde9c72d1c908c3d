"""Describes a board's shell, which has a link to the host and one RAM for both memories."""
