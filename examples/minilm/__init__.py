"""Runs a transformer on the TPU."""
