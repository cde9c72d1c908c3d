"""Readers of model files. They know nothing of the hardware."""
