"""Stable primitives that the families are written in."""
