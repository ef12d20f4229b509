"""Serialization of results."""
