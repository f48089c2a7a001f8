"""PyTorch's ops on detcheck's reference kernels."""
