"""Layers, values, sizes and conditions. The graph knows neither ONNX nor IREE."""
