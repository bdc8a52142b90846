"""The graph as MLIR, and the runs of the stock compiler. It knows the private names of IREE."""
