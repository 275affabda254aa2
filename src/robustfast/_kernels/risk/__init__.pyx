"""The CVaR and χ² risks of vectors of losses, and their gradients, without sorting.

Of n losses with weights of mean 1, the highest are dropped up to a weight of ⌊eps · n⌋. With
weighted means over the retained losses, the risks are

    CVaR:  min over η of  η + mean((loss - η)₊) / alpha,
    χ²:    min over η of  η + C · √mean((loss - η)₊²),  with C² = 1 + (1 / alpha - 1)².

The gradient of each is the worst-case distribution. Per unit of sample weight, it is affine in the
loss between two cutoffs, 0 outside them, and equal for losses that are tied at a cutoff.

1. `trim_losses` selects the upper cutoff, which is the largest retained loss.
2. The lower cutoff is η. `_compute_cvar` selects it as a quantile. `_compute_chi2` shrinks the
   active set of losses above η, with one pass over the losses in each iteration.
3. `write_gradient` makes one more pass.

Files
-----
passes.pxi  The vectorized passes over the losses between the cutoffs.
solve.pxi   The risk of one contiguous vector.
batch.pxi   The loop over many vectors; strides, omitted losses, and trimming within groups.

References:
Rockafellar and Uryasev (2000), "Optimization of conditional value-at-risk".
Duchi and Namkoong (2021), "Learning models with uniform performance via distributionally robust
optimization".
Zhai, Dan, Kolter and Ravikumar (2021), "DORO: Distributional and outlier robust optimization".
"""

cimport numpy as cnp

cnp.import_array()

include "passes.pxi"
include "solve.pxi"
include "batch.pxi"
