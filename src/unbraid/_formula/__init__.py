"""From formula text to an expression and to what the search needs to know about it."""
