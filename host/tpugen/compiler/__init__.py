"""Model file → graph → layers → tiles → instructions. `pipeline` lists the passes."""
