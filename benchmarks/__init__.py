"""Run these from the top folder, as modules: `python -m benchmarks.models`."""
