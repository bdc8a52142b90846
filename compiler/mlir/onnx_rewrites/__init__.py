"""Rewrites of an ONNX graph into operators that IREE reads."""
