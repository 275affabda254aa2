"""Order statistics of the slopes (y[j] - y[i]) / (x[j] - x[i]) of all pairs with distinct x.

Theil–Sen's slope is the median of all of them, and Sen's confidence interval is two other order
statistics. Kendall's S is the number of positive slopes minus the number of negative ones. Siegel's
repeated median is the median over i of the median over j.

A short series lists its slopes and selects from them. A long one uses O(n) memory:

1. Sort the points by y - θx. Two points swap when θ passes their slope, so the slopes between two
   values of θ correspond to the inversions between the two orders.
2. Count those inversions in O(n log n) time, which gives the rank of θ among all the slopes.
3. Narrow a bracket around the target rank. The first pivots θ come from a random sample, and the
   others from interpolation, or from further samples if ties make that fail.
4. When few candidates remain in the bracket, compute them and select among them.

Files:

- batch.pxi: the entry point; missing values, seasons, intercepts and the use of threads.
- sweep_line.pxi: step 1, and the workspace of one series.
- inversions.pxi: step 2, and the sampling of inversions.
- bracket_slopes.pxi: the sampling and listing of the slopes in a bracket.
- theil_sen.pxi: steps 3 and 4 for Theil–Sen; Kendall's S and its variance.
- point_medians.pxi: the median slope from one point to the others.
- repeated_median.pxi: steps 3 and 4 for the repeated median.
- autocorrelation.pxi: the corrections of the trend test for autocorrelated noise.
- autocovariance.pxi: the sums of lagged products, by a Fourier transform for long series.

References:

- Theil (1950), "A rank-invariant method of linear and polynomial regression analysis".
- Sen (1968), "Estimates of the regression coefficient based on Kendall's tau".
- Siegel (1982), "Robust regression using repeated medians".
- Andrew (1979), "Another efficient algorithm for convex hulls in two dimensions".
- Matoušek (1991), "Randomized optimal algorithm for slope selection".
- Dillencourt, Mount and Netanyahu (1992), "A randomized algorithm for slope selection".
- Matoušek, Mount and Netanyahu (1998), "Efficient randomized algorithms for the repeated median
  line estimator".
- Hamed and Rao (1998), "A modified Mann-Kendall trend test for autocorrelated data".
- Hamed (2009), "Enhancing the effectiveness of prewhitening in trend analysis of hydrologic data".
"""

cimport numpy as cnp

cnp.import_array()

include "inversions.pxi"
include "sweep_line.pxi"
include "bracket_slopes.pxi"
include "theil_sen.pxi"
include "point_medians.pxi"
include "repeated_median.pxi"
include "autocovariance.pxi"
include "autocorrelation.pxi"
include "batch.pxi"
