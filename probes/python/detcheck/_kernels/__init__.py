"""The reference kernels, through their C interface. It knows no framework."""
