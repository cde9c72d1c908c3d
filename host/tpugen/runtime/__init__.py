"""The driver, and the devices that need no simulator."""
