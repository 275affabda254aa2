"""Huber regression in the user's units. `_kernels/huber/__init__.pyx` describes the methods.

`_select_methods` in solve.py maps the shape and storage of X and the penalty to a method and its
fallbacks. They run in order until one converges.
"""
