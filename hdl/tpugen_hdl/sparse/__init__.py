"""Describes the SparseCore, which drops duplicate indices, and fetches, sums and writes rows."""
