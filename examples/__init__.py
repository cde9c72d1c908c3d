"""Run these from the top folder, as modules: `python -m examples.digits.demo`."""
