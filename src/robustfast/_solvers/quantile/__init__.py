"""Quantile regression and LAD in the user's units. `_kernels/quantile` describes the algorithm.

- solve.py chooses the method, gives an unpenalized problem full rank, and unstandardizes the fit.
- lasso.py handles an L1 penalty by column generation. Among optima with equal predictions it
  selects that of minimum norm, by least distance programming (Lawson and Hanson, 1974, "Solving
  Least Squares Problems", chapter 23).
- screening.py estimates the active columns for lasso.py if X has more columns than rows.
- highs.py passes large sparse problems to SciPy's HiGHS, since the kernel's basis is dense. It
  verifies and refines the result, and the kernel is the fallback.
"""
