"""ONNX to the graph: a file for each family of operators."""
