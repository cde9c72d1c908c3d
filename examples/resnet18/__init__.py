"""ResNet-18 from Hugging Face, calibrated and run on the 16×16 core."""
