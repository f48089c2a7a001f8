"""Exports a PyTorch module to ONNX, for the importer."""
