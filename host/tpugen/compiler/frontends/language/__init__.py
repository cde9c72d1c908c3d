"""Reads language models as Hugging Face publishes them, into a graph for each kind of step."""
