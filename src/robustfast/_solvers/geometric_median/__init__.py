"""Geometric medians. `_kernels/geometric_median/__init__.pyx` describes the iteration.

- solve.py chooses the method: the ordinary median in one dimension, `few_points`, or the kernel.
- few_points.py reduces a few high-dimensional points to coordinates in their span.
- span.py solves in those coordinates. `robustfast.torch` uses it too.
"""
