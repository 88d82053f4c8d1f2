"""Spaces as plain data, and the flat layout of their values. NumPy only."""
