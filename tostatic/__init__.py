"""A dynamic-to-static compiler for NumPy, CuPy and Tensor functions."""
