"""Does floating point with ties to even, no fp32 or bf16 subnormals, and one NaN."""
