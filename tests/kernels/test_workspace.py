"""Solvers release the blocks that they allocate from a design's workspace."""

import tracemalloc

import numpy as np

from robustfast._kernels.design import Target, create_standardized_design
from robustfast._kernels.quantile import solve_quantile, solve_quantiles


def test_solves_release_their_blocks_from_the_design():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(5000, 8))
    y = X.sum(axis=1) + rng.standard_t(2, size=5000)
    design = create_standardized_design(X, None, None, fit_intercept=True, thread_count=1)
    target = Target(design, y, 0.5)

    def run_solves():
        solve_quantile(design, target, 0.3)
        solve_quantiles(design, target, [0.2, 0.5, 0.6])

    run_solves()  # This allocates the reduction buffer, which the design keeps.
    tracemalloc.start()
    run_solves()
    retained, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert retained < y.nbytes / 10 < peak
