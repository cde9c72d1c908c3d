"""Trains a network on the TPU."""
