"""Order statistics of all pairs of values, without listing the pairs.

Each statistic is a rank among the sums a[i] + b[j] of two sorted vectors, which form a matrix with
sorted rows and columns. One pass along a staircase counts its entries below any value in O(n).

- `sum_matrix.pxi` selects a rank in such a matrix, by narrowing a band between sampled values.
- `statistics.pxi` expresses Qn, the medcouple and Hodges-Lehmann as such ranks, for many samples.

References
----------
Johnson and Mizoguchi (1978), "Selecting the Kth element in X + Y and X1 + X2 + ... + Xm".
Croux and Rousseeuw (1992), "Time-efficient algorithms for two highly robust estimators of scale".
Monahan (1984), "Algorithm 616: fast computation of the Hodges-Lehmann location estimator".
Brys, Hubert and Struyf (2004), "A robust measure of skewness".
"""

include "sum_matrix.pxi"
include "statistics.pxi"
