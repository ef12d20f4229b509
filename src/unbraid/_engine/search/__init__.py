"""Global optimization, and selection of the nuisance model."""
