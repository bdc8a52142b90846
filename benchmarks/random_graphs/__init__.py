"""Seeded random graphs with dynamic sizes, against ONNX Runtime."""
