"""From checked input, through the engine, to results."""
