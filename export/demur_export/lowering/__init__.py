"""What the float ONNX and TFLite files share, written once for both."""
