"""numba kernels. Private."""
