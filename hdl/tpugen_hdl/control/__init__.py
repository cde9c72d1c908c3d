"""Instruction fetch, dispatch, tokens and the registers."""
