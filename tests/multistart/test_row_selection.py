"""The selection among distant rows, against least-squares fits to every neighboring selection."""

import itertools

import numpy as np
import pytest

from robustfast._solvers.multistart.row_selection import fit_selection, improve_selection


def compute_cost(rows, residuals, mask):
    design = np.vstack([np.eye(rows.shape[1]), rows[mask]])
    y = np.append(np.zeros(rows.shape[1]), residuals[mask])
    return np.linalg.lstsq(design, y)[1].sum() + 16 * np.count_nonzero(~mask)


@pytest.mark.parametrize("seed", range(20))
def test_no_single_move_or_exchange_improves_the_selection(seed):
    rng = np.random.default_rng(seed)
    rows = 5 * rng.standard_cauchy((10, 3))
    residuals = rows @ rng.normal(size=3) + rng.normal(size=10) + 15 * (rng.random(10) < 0.3)
    best = improve_selection(rows, residuals, fit_selection(rows, residuals, rng.random(10) < 0.5))
    assert best.cost == pytest.approx(compute_cost(rows, residuals, best.mask))
    is_influential = best.mask & (np.square(best.whitened_rows).sum(axis=1) > 0.1)
    exchanges = itertools.product(np.flatnonzero(is_influential), np.flatnonzero(~best.mask))
    for move in [*range(10), *exchanges]:
        mask = best.mask ^ np.isin(np.arange(10), move)
        assert compute_cost(rows, residuals, mask) > best.cost - 1
