"""Decides where each buffer lies, and how to cut each kernel so that its pieces fit."""
