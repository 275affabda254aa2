"""The standardized design matrix Z and response that the regression kernels operate on.

For X with d columns, Z has p = d + 1 columns:

    Z[i, 0] = inverse_scale[0]  (1 with an intercept, else 0)
    Z[i, j] = (X[i, j - 1] - center[j]) * inverse_scale[j]

Each `inverse_scale[j]` is a power of two, so scaling is exact, or 0, which masks the column. Row
indices from `data_row_count` upward denote the unit rows e₁, e₂, …, with which the quantile solver
expresses an L1 penalty. `robustfast._conditioning` describes how scales and rank are chosen.

How X is read
-------------
A dense X, in float32 or float64 and with any strides, is not copied: each value is converted and
standardized as it is loaded. `active_row_indices`, if present, selects the rows in use. Products
with Z and Zᵀ process BLOCK_SIZE rows at a time, in the loop that fits the layout (LANES is the
SIMD width in doubles):

- Row-major, with d >= LANES. Vectors run along a row, and the last one overlaps its predecessor.
- Column-major, or a single contiguous column, with all rows in use. Vectors run down a column.
- Packed: C-contiguous with 2 <= d < LANES and all rows in use. One load reads a row and the start
  of the next, whose lanes do not contribute. The last rows use the scalar loop, to stay in bounds.
- Any other layout. A scalar loop reads each column through a table of row offsets.

A large X with short rows is limited by memory bandwidth. `evaluate_rows` then reads distant rows
in turn, and a Gram matrix prefetches later rows while it multiplies.

A CSR matrix is copied once, to float64, and its stored values are standardized in the copy. Only
columns that are stored in every row are centered, so the sparsity pattern does not change.

A Gram matrix copies TILE_ROWS rows at a time into a dense tile for `linalg.syrk`. If under a fifth
of a CSR matrix is stored, it adds the products of the stored values instead, and for a narrow,
column-major X those of the columns. `take_rows` and `sample_rows` make compact standardized copies
of some rows.

`WeightedDesign` and `StandardizedTarget` are structs on a workspace, and need no GIL. The classes
`Design` and `Target` own one each, as `data`, for Python callers.

Files
-----
layout.pxi            The layout predicates and row offsets.
rows.pxi              Z @ beta, squared row norms and copies of rows, for one block.
sums.pxi              factors @ Z, for one block or for a list of rows.
gram.pxi              Zᵀ diag(weights) Z, from a queue of rows.
design.pxi            `WeightedDesign`: row weights, parallel products, and row samples.
target.pxi            `StandardizedTarget`: y, and coefficients in the input's units.
scans.pxi             The passes that detect extreme values: a bound on the norm, and column ranges.
standardize.pxi       `standardize_design`, which sets centers and scales; `Design` constructors.
normal_equations.pxi  Solves weighted normal equations by Cholesky or conjugate gradients.
rank.pxi              `GramFactor`: dependent columns and null vectors; |Z| @ v for their errors.
null_vectors.pxi      Refines null vectors, and verifies them against rounding errors.
batch.pxi             `DataSets`: one parallel loop that runs a solver on many small data sets.
resamples.pxi         `Resamples`: that loop over the weight vectors of a bootstrap.
"""

cimport numpy as cnp

cnp.import_array()

include "layout.pxi"
include "rows.pxi"
include "sums.pxi"
include "gram.pxi"
include "design.pxi"
include "target.pxi"
include "scans.pxi"
include "standardize.pxi"
include "normal_equations.pxi"
include "rank.pxi"
include "null_vectors.pxi"
include "batch.pxi"
include "resamples.pxi"
