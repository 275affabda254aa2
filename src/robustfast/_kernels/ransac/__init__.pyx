"""The inner loops of RANSAC. `_solvers/ransac` describes the algorithm.

inlier_count.pxi  Counts the inliers of a batch of linear fits in one pass over the rows. It
                  discards a fit once its count plus the remaining rows is below the best count.
refit.pxi         Fits a weighted selection of rows, and returns the residuals of all rows.
ranking.pxi       Selects rows by the order statistics of residuals, for any model.
hyperplane.pxi    The hyperplane through each subset of points, and the moments of its inliers.
"""

cimport numpy as cnp

cnp.import_array()

include "inlier_count.pxi"
include "refit.pxi"
include "ranking.pxi"
include "hyperplane.pxi"
