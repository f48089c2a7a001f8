"""CUDA, through the driver and the libraries that the framework brings. It needs no toolkit."""
