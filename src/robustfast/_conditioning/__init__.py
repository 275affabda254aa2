"""Conversion of validated samples to a well-conditioned problem, and of its solution back.

An estimator creates a `Problem`, which reads X once, and passes it with a solver to
`solve_conditioned`. No rule here depends on the units of X or y, and ordinary X is not copied.

1. Scale. The kernels see Z = [1, (X - center) * inverse_scale] and (y - center) / unit; see
   `_kernels/design`. Centers and spreads come from a few rows. A wide column, whose deviations span
   many orders of magnitude, is scaled by its largest, and a constant column is masked.
2. Extreme values. A wide column has them if a gap in magnitude separates a minority of its values,
   such as the fill value 9.97e36, from the others. A radial basis function has no such gap.

   - A convex fit must fit their rows, so they set their column's scale. If several in one row must
     cancel to fit its y, they are scaled down in a copy of X, until that leaves some digits.
   - A fit that `resists_leverage` rejects their rows, so the other values set the scale. They are
     scaled down only if their squares could overflow.
3. Rank, for the solvers that call `Problem.reduce_to_full_rank`.

   - An X with more columns than rows is replaced by the coordinates of its rows in the row space.
   - A Cholesky factor of a sample's Gram matrix finds the dependent columns. If their null vectors
     hold in all rows, they are masked. Otherwise the rows that violate them join the sample.
   - Columns that remain nearly dependent are orthogonalized over all rows, in a copy of X.

   A direction is null if the rounding errors of X, in its own dtype and before centering, can
   explain its product with every row.
4. The inverse. `Problem.restore_coefficients` returns the solution with the minimum ‖coef‖₂, and
   `solve_conditioned` refines it if some coefficients are huge.

Files
-----
problem.py         `Problem` and `Fit`, the input and the result of a solver.
solve.py           `solve_conditioned`: runs a solver, and refines its result.
extreme_values.py  Gaps in a column's magnitudes, and rescaling of the values beyond them.
leverage.py        Isolated values that override a convex fit, for a warning.
null_space.py      Null vectors from a sample, and their verification on all rows.
rank.py            Masking and orthogonalization of dependent columns.
row_space.py       Row-space coordinates and minimum-norm interpolation for a wide X.
equilibration.py   Row and column scales for HiGHS and LSMR.
transform.py       Coefficients to and from standardized columns, for stacks of fits.
whitening.py       An orthonormal basis of the columns, for subsets and leverages.
blocks.py          Designs of samples, and their rows as NumPy or SciPy matrices.
"""
