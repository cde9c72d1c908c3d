"""The SparseCore: indices lose their duplicates, and rows are fetched, summed and written."""
