"""Memory management, parallel loops, SIMD and hashing, for all other kernel families.

`__init__.pxd` states the contract of each function that is compiled here.

- `workspace.pxi`: `Workspace`, a stack of memory blocks that needs no GIL.
- `arena.pxi`: `Arena`, which ties a workspace to the lifetime of a Python object.
- `parallel.pxi`: `parallel_reduce`, `parallel_for` and `run_parallel_tasks`. A reduction splits the
  rows into chunks that depend only on the problem size, and merges their sums in order. Its result
  therefore has the same bits for any thread count.
- `backoff.pxi`: the process-wide limit that those loops set while their threads lose time.
- `simd.h`, `simd.pxd`: the vector type, and inline level-1 BLAS operations.
- `random.pxd`: inline pseudorandom numbers and a hash set.
- `strides.pxd`: `StridedArray`, and inline addressing of the leading axes of a NumPy array.
- `series_view.pxd`: `SeriesView`, and inline reads from a strided matrix of series.
- `testing.pxi`: Python entry points for `tests/kernels`.

Reference: Steele, Lea and Flood (2014), "Fast splittable pseudorandom number generators".
"""

cimport numpy as cnp

cnp.import_array()

include "workspace.pxi"
include "arena.pxi"
include "backoff.pxi"
include "parallel.pxi"
include "testing.pxi"
