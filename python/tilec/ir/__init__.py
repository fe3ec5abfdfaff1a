"""Small tools for reading, building and rewriting MLIR from Python."""
