"""Data-parallel training and a mixture of experts, on a pod."""
