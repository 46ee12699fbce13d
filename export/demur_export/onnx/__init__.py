"""The `onnx` format."""
