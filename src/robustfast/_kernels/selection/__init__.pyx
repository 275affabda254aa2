"""Order statistics and sorting. `__init__.pxd` states the contracts, including the padding.

- `scalar.pxd`: inline quickselect for small samples. It needs no scratch array or padding.
- `vectorized.pxi`: quickselect for several ranks and quicksort, which share a SIMD partition.
  Threads share a sample sort.
- `network.pxi`: a sorting network that sorts many short columns at once.
- `sampled.pxi`: order statistics of a long read-only vector. It brackets the rank from a sample
  of O(√n) values, collects the values inside the bracket in one parallel pass, and selects among
  those. If the bracket misses the rank, it selects among all values, so the result is exact.
- `tail.pxi`: a small superset of the largest values of a short vector.
- `ranking.pxd`: the best distinct candidates of a multistart search.
- `weighted.pxi`: quickselect by cumulative weight.
- `testing.pxi`: Python entry points for `tests/kernels`.

References:
Hoare (1961), "Algorithm 65: Find".
Batcher (1968), "Sorting networks and their applications".
Floyd and Rivest (1975), "Expected time bounds for selection".
"""

include "vectorized.pxi"
include "network.pxi"
include "sampled.pxi"
include "tail.pxi"
include "weighted.pxi"
include "testing.pxi"
