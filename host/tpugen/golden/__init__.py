"""Models the instruction set in numpy. It shares the spec with the RTL, and nothing else."""
