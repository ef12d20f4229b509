"""Selection of the number and types of curves."""
