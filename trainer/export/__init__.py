"""Ways off MXNet: ONNX files and PyTorch modules."""
