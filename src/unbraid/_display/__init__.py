"""Results as text, figures and HTML. Nothing here changes a result."""
