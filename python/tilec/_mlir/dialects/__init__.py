"""Op builders, one module per dialect."""
