"""MM, LTS and the MCD, whose objectives are not convex and need a search from many starts.

The overview of `robustfast._kernels.irls` defines the S-scale, the trimmed scale and the IRLS step.
That of `robustfast._kernels.mcd` defines the MCD and its steps.

stages.py                 Refines the starts of all three on ever larger samples of the rows, and
                          keeps the best at each stage.
search.py                 Minimizes either scale: draws the starts, and iterates to convergence.
deterministic_starts.py   LAD fits to the rows that are central in X (../central_rows.py).
weights.py                Converts sample weights to row counts.
rounding.py               Tells ties in a rounded y from an exact fit.
inlier_extension.py       Tests the rows to which a fit only extrapolates.
row_selection.py          Chooses the inliers among distant rows that contradict each other.
mm.py                     Searches for the S-estimate, then computes the M-estimate at its scale.
lts.py                    Searches for the LTS fit, corrects its scale, and refits its inliers.
mcd.py                    Searches for the MCD's subset.
mcd_data.py               Standardizes X for that search.
mcd_starts.py             Its deterministic starts, and its exact solution for one column.

The random starts of MM and LTS are fits to subsets (../subsets.py). The optimum itself can reject
the few rows that determine a coefficient, so both methods end with inlier_extension.py.

References
----------
Yohai (1987), "High breakdown-point and high efficiency robust estimates for regression".
Rousseeuw and Van Driessen (2006), "Computing LTS regression for large data sets".
Salibián-Barrera and Yohai (2006), "A fast algorithm for S-regression estimates".
Maronna and Yohai (2000), "Robust regression with both continuous and categorical predictors".
"""
