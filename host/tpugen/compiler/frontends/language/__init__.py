"""Language models as Hugging Face publishes them, as one graph for each kind of step."""
