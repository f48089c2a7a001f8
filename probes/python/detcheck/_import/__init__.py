"""Turns an ONNX model into a model file."""
