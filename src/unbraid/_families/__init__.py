"""Noise families: each density, written once as an expression."""
