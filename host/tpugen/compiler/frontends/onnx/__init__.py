"""Turns an ONNX model into the graph. The `onnx` package is slow to load, so import this late."""
