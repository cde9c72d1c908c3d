"""Measures how strong the regression is. Each module is a target of the Makefile."""
