"""Defines what the compiler gives a device, and the program file that holds it."""
