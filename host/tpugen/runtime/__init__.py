"""Runs compiled programs. It holds the driver, and the devices that need no simulator."""
