"""The activation unit: from accumulator sums to bytes in the buffer."""
