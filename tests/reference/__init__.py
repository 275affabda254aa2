"""Slow, plain versions of the kernels, written with NumPy and SciPy alone."""
