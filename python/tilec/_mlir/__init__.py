"""A private copy of MLIR's Python bindings, with tilec's dialects. The build installs most of its files."""
