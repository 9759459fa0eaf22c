"""Hands the parts of a Program that ONNX can express to ONNX Runtime or TensorRT."""
