"""Holds the activation unit, which turns the accumulators' sums into bytes in the buffer."""
