"""MLIR models: checking and describing them, and reading their linalg into the graph."""
