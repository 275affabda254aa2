"""Least-squares fits to subsets of the rows that have full rank, or that are well conditioned.

Neither kind suffices alone. With splines, radial basis functions or a column that is nearly 0 in
most rows, a uniform subset is nearly singular, and its fit extrapolates noise. A subset is well
conditioned relative to the Gram matrix of the design, and if outliers in X dominate that matrix,
every such subset contains one. The solvers therefore compare fits from both kinds.
"""

import math
from collections.abc import Callable
from functools import cached_property

import numpy as np

from robustfast._conditioning.whitening import Whitening, get_whitening_sample_size
from robustfast._kernels.design import Design, Target, Targets
from robustfast._kernels.subsets import (
    compute_squared_distances,
    draw_independent_subsets,
    draw_subsets,
    fit_subsets,
    list_subsets,
)
from robustfast._threads import get_thread_count
from robustfast._typing import Indices, Mask, Vector

_MAX_RANK = 10_000  # The QR kernel then needs several GB per thread, and minutes per subset.
_MAX_COEFFICIENT_COUNT = 250_000_000  # The fits to all subsets then take 2 GB.
_MAX_BATCH_ELEMENTS = 1 << 22  # Bounds the memory of the row indices of one batch.
_MIN_BATCH_SIZE = 64
# From this k on, C(n, k) exceeds 2⁶⁴ for k <= n / 2, and computing it would be slow.
_ENUMERATION_SIZE_LIMIT = 64
# For many subsets, a few are fitted first. If most of those are singular, all are drawn again.
_PILOT_THRESHOLD = 1000
_PILOT_SIZE = 32

# In whitened coordinates, the mean squared distance of the rows from any subspace is its
# codimension. A row joins a well-conditioned subset if it has this fraction of that mean.
_MIN_DISTANCE_RATIO = 0.5
_MIN_FALLBACK_INDICES_PER_COLUMN = 200
_NO_INDICES = np.zeros(0, np.intp)


def check_subset_limits(shape: tuple[int, ...], name: str, subset_count: int) -> None:
    """Raise ValueError if X of this shape, or the parameter `name`, needs too much memory."""
    if min(shape) > _MAX_RANK:
        raise ValueError(
            f"X has shape {shape}, but fits to subsets of the rows are dense and need at most "
            f"{_MAX_RANK:,} rows or at most {_MAX_RANK:,} columns. Use HuberRegressor."
        )
    max_count = _MAX_COEFFICIENT_COUNT // (min(shape) + 1)
    if subset_count > max_count:
        raise ValueError(
            f"{name} must be at most {max_count:,} for X of shape {shape}, since the fits to all "
            f"subsets are stored; it requests {subset_count:,} subsets."
        )


class SubsetSampler:
    """Fits subsets of `size` rows. Results have one standardized β per nonsingular subset."""

    def __init__(self, design: Design, target: Target, size: int) -> None:
        self._design, self._targets, self._size = design, Targets([target]), size
        self._row_count, self._column_count = design.shape

    def list_subsets(self, max_count: int) -> Indices | None:
        """Return all subsets, or None if there are more than `max_count`."""
        row_count, size = self._row_count, self._size
        if min(size, row_count - size) >= _ENUMERATION_SIZE_LIMIT:
            return None
        count = math.comb(row_count, size)
        return list_subsets(row_count, size, count) if count <= max_count else None

    def fit_subsets(self, subsets: Indices) -> Vector:
        """Return one β per subset, which is NaN if the subset is singular."""
        return fit_subsets(self._design, self._targets, subsets)

    def fit_uniform_subsets(self, count: int, seed: int) -> Vector:
        """Fit `count` uniform subsets. A singular one is replaced by one of full rank.

        If at most `count` subsets exist, all are fitted, and the singular ones are omitted.
        """
        if (subsets := self.list_subsets(count)) is not None:
            return drop_singular_fits(self.fit_subsets(subsets))

        def fit_batch(batch_size: int, batch_seed: int) -> Vector:
            subsets = draw_subsets(
                self._row_count, self._size, batch_size, batch_seed, get_thread_count()
            )
            if count > _PILOT_THRESHOLD and (
                2 * len(drop_singular_fits(self.fit_subsets(subsets[:_PILOT_SIZE]))) < _PILOT_SIZE
            ):
                fits = np.full((batch_size, self._column_count), np.nan)
            else:
                fits = self.fit_subsets(subsets)
            if np.count_nonzero(is_singular := get_singular_mask(fits)):
                basis = np.eye(self._column_count)[:, self._design.inverse_scale != 0]
                fits[is_singular] = self._fit_independent_subsets(
                    basis, 0, int(is_singular.sum()), batch_seed + 1
                )
            return fits

        return self._fit_in_batches(fit_batch, count, seed)

    def fit_well_conditioned_subsets(self, count: int, seed: int) -> Vector:
        """Fit `count` subsets that are well conditioned in the coordinates of `whitening`."""
        if self._size == self._row_count:  # Every draw would be the same subset.
            return self.fit_uniform_subsets(1, seed)
        return self._fit_in_batches(
            lambda batch_size, batch_seed: self._fit_independent_subsets(
                self.whitening.inverse, _MIN_DISTANCE_RATIO, batch_size, batch_seed + 2
            ),
            count,
            seed,
        )

    def compute_volumes(self, subsets: Indices) -> Vector:
        """Return √det(AᵀA) for the whitened rows A of each subset, relative to the largest."""
        rows = np.stack([self._design.predict(c) for c in self.whitening.inverse.T.copy()], axis=1)
        block_count = 1 + subsets.size * self._column_count // _MAX_BATCH_ELEMENTS
        blocks = (rows[block] for block in np.array_split(subsets, block_count))
        logs = np.concatenate([np.linalg.slogdet(A.mT @ A).logabsdet for A in blocks])
        volumes: Vector = np.exp((logs - logs.max()) / 2)
        return volumes

    @cached_property
    def whitening(self) -> Whitening:
        """That of a sample of the rows, unless few rows determine some direction."""
        sample_size = get_whitening_sample_size(self._design)
        if sample_size < self._row_count:
            whitening = Whitening(self._design, sample_size)
            if whitening.has_full_rank and self._is_pilot_complete(
                whitening.inverse, _MIN_DISTANCE_RATIO, _NO_INDICES
            ):
                return whitening
        return self._exact_whitening

    @cached_property
    def _exact_whitening(self) -> Whitening:
        return Whitening(self._design, self._row_count)

    @cached_property
    def _fallback_indices(self) -> Indices:
        """Row indices, each repeated in proportion to its row's leverage.

        The leverages of the rows that determine a direction sum to at least 1, however few they
        are, and all leverages sum to the rank. So a rare category takes O(rank) draws to reach.
        """
        row_indices = np.arange(self._row_count)
        leverages = compute_squared_distances(
            self._design, self._exact_whitening.inverse, row_indices
        )
        index_count = max(self._row_count, _MIN_FALLBACK_INDICES_PER_COLUMN * self._column_count)
        offsets = (np.cumsum(leverages) * (index_count / leverages.sum())).astype(np.intp)
        return np.repeat(row_indices, np.diff(offsets, prepend=0))

    def _is_pilot_complete(
        self, basis: Vector, min_distance_ratio: float, fallback_indices: Indices
    ) -> bool:
        """Return whether each of a few subsets spans `basis`."""
        _, incomplete_count = draw_independent_subsets(
            self._design, basis, min_distance_ratio, fallback_indices, self._size, _PILOT_SIZE, 0
        )
        return incomplete_count == 0

    def _fit_independent_subsets(
        self, basis: Vector, min_distance_ratio: float, count: int, seed: int
    ) -> Vector:
        # The fallback takes two passes over X to build, and many draws if it fails too.
        fallback_indices = _NO_INDICES
        if not self._is_pilot_complete(
            basis, min_distance_ratio, _NO_INDICES
        ) and self._is_pilot_complete(basis, min_distance_ratio, self._fallback_indices):
            fallback_indices = self._fallback_indices
        subsets, _ = draw_independent_subsets(
            self._design, basis, min_distance_ratio, fallback_indices, self._size, count, seed
        )
        return fit_subsets(
            self._design, self._targets, subsets, equilibrate_rows=min_distance_ratio == 0
        )

    def _fit_in_batches(
        self, fit_batch: Callable[[int, int], Vector], count: int, seed: int
    ) -> Vector:
        batch_size = max(_MIN_BATCH_SIZE, _MAX_BATCH_ELEMENTS // self._size)
        batches = [
            drop_singular_fits(fit_batch(min(batch_size, count - start), seed + start))
            for start in range(0, count, batch_size)
        ]
        return (
            batches[0]
            if len(batches) == 1
            else np.vstack([*batches, np.zeros((0, self._column_count))])
        )


def get_singular_mask(fits: Vector) -> Mask:
    return np.isnan(fits[:, 0])


def drop_singular_fits(fits: Vector) -> Vector:
    is_singular = get_singular_mask(fits)
    return fits[~is_singular] if np.count_nonzero(is_singular) else fits
