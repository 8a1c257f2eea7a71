"""Predictions, explanations and ONNX export."""
