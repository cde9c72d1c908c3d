"""Spreads long work over processes or a Dask cluster, and resumes it."""
