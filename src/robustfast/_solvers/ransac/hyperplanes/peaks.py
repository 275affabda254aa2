"""Statistics of the signed distances from one hyperplane, in which its points form a peak at 0."""

import math

import numpy as np

from robustfast._solvers.constants import NORMAL_MAD
from robustfast._typing import Indices, Mask, Vector

# The radii that are tested hold numbers of points that grow by this ratio.
_RANK_RATIO = 1.1
# A side's density is that of its nearest points: this fraction of the peak's count, and at least
# this many. They are at most half of its points, since a few distant ones would dilute it.
_SIDE_FRACTION, _MIN_SIDE_COUNT = 0.25, 8
_MIN_SPARSE_SIDE_END = 3  # A side with so few points still extends to this many radii.
# A peak must be this many times as dense as each side. Convex clutter is densest at its center too.
_MIN_CONTRAST = 1.5
_LOG_LIKELIHOOD_MARGIN = 6  # It is added to the logarithm of the number of subsets.

RADIUS_OVER_MEDIAN = 3.5 / NORMAL_MAD  # 3.5 standard deviations hold 99.95% of normal errors.
# The radius grows by 1 + this / df, which allows for the error of a median of few distances.
_SMALL_SAMPLE_CORRECTION = 10
# The background is the lower density in the bands from the radius to these multiples of it. The
# first may hold the peak's own tail, and the second a parallel hyperplane.
_BACKGROUND_EDGES = np.array([1.5, 3])
_MIN_BAND_COUNT = 30  # A band is widened to this many points, since fewer may all be of the tail.
_MAX_STEP_COUNT, _RADIUS_TOLERANCE = 10, 0.01

# A grid's step is at least this many radii of a layer, and its nearest layers are examined.
_MIN_STEP_OVER_RADIUS, _LAYER_COUNT = 8, 4
_MAX_CLOSEST_PAIR_COUNT = 256
# A layer exceeds another if its count is higher by this many standard errors.
_MIN_LAYER_Z_SCORE = 3


def find_peak_radius(
    distances: Vector, dimension: int, resolution: float, diameter: float
) -> float | None:
    """Return the least radius within which the points are significantly denser than on each side.

    `distances` are sorted. Radii are at least `resolution`, and a side ends at `diameter`.
    """
    n = len(distances)
    rank_count = int(math.log(n / dimension) / math.log(_RANK_RATIO)) + 1
    ranks = (n / _RANK_RATIO ** np.arange(rank_count)[::-1]).astype(np.intp) - 1
    radii = np.sort(np.abs(distances))[ranks] + resolution
    radii = radii[radii < diameter]
    counts = distances.searchsorted(radii, "right") - distances.searchsorted(-radii)
    ratios = np.minimum(
        *(
            # The fit can make `dimension` distances 0, so they are no evidence.
            _compute_log_likelihood_ratios(side, radii, counts - dimension, resolution, diameter)
            for side in (distances, -distances[::-1])
        )
    )
    # Any subset of the points might have given the hyperplane.
    is_significant = ratios > math.log(math.comb(n, dimension)) + _LOG_LIKELIHOOD_MARGIN
    return float(radii[is_significant.argmax()]) if is_significant.any() else None


def _compute_log_likelihood_ratios(
    distances: Vector, radii: Vector, counts: Indices, resolution: float, diameter: float
) -> Vector:
    """Compare `counts` within `radii` to the positive side, by the binomial distribution."""
    starts = distances.searchsorted(radii, "right")
    half_counts = (distances.searchsorted(diameter) - starts + 1) // 2
    ranks = np.maximum(_MIN_SIDE_COUNT, _SIDE_FRACTION * counts).astype(np.intp)
    ends = distances.take(starts + np.minimum(ranks, half_counts) - 1) + resolution
    ends = np.where(half_counts < ranks, np.maximum(ends, _MIN_SPARSE_SIDE_END * radii), ends)
    ends[half_counts == 0] = diameter
    # The point that ends a side is not within it.
    side_counts = np.maximum(distances.searchsorted(ends, "right") - starts - 1, 0)
    odds = 2 * _MIN_CONTRAST * radii / (ends - radii)
    side_expected = (counts + side_counts) / (1 + odds)
    ratios = counts * np.log(counts / (odds * side_expected))
    ratios += side_counts * np.log(np.maximum(side_counts, 1) / side_expected)
    return np.where(side_counts < side_expected, ratios, 0)


def estimate_noise_radius(
    distances: Vector, radius: float, dimension: int, resolution: float
) -> float:
    """Return the radius that is 3.5 standard deviations of the peak within it, from a start.

    The standard deviation comes from the median of the excess over a uniform background.
    """
    magnitudes = np.sort(np.abs(distances))
    for _ in range(_MAX_STEP_COUNT):
        count = int(magnitudes.searchsorted(radius, "right"))
        last_index = count + _MIN_BAND_COUNT
        min_edge = magnitudes[last_index] if last_index < len(magnitudes) else math.inf
        edges = np.maximum(_BACKGROUND_EDGES * radius, min_edge)
        band_counts = magnitudes.searchsorted(edges, "right") - count
        background_count = radius * (band_counts / (edges - radius)).min()
        if (excess_count := count - background_count - dimension) < 1:
            break
        excess_counts = np.arange(1, count + 1) - background_count / radius * magnitudes[:count]
        median = magnitudes[(excess_counts >= dimension + excess_count / 2).argmax()]
        factor = RADIUS_OVER_MEDIAN * (1 + _SMALL_SAMPLE_CORRECTION / (count - dimension))
        previous_radius, radius = radius, max(factor * float(median), resolution)
        if abs(radius - previous_radius) < _RADIUS_TOLERANCE * radius:
            break
    return radius


def find_grid_step(distances: Vector, radius: float, points: Vector) -> float:
    """Return the spacing of the layers if the peak is an artifact of rounded coordinates, or 0.

    Rounding splits noise and clutter into parallel layers, each of which is an exact hyperplane.
    """
    magnitudes = np.abs(distances)
    step = float(magnitudes.min(where=magnitudes > 2 * radius, initial=math.inf))
    if not _MIN_STEP_OVER_RADIUS * radius < step < math.inf:
        return 0
    positions = distances[magnitudes < (_LAYER_COUNT + 0.5) * step] / step
    layers = np.rint(positions)
    if (np.abs(positions - layers) * step > 2 * radius * (1 + np.abs(layers))).any():
        return 0
    counts = np.bincount(layers.astype(np.intp) + _LAYER_COUNT, minlength=2 * _LAYER_COUNT + 1)
    # A hyperplane without noise stands out from the next layers, and those from no others.
    count, adjacent_counts = counts[[_LAYER_COUNT]], counts[[_LAYER_COUNT - 1, _LAYER_COUNT + 1]]
    outer_counts = counts[[_LAYER_COUNT - 2, _LAYER_COUNT + 2]]
    if (
        _exceeds_count(count, _MIN_CONTRAST * adjacent_counts).all()
        and not _exceeds_count(adjacent_counts, outer_counts).any()
    ):
        return 0
    if np.count_nonzero(counts) > _LAYER_COUNT:
        return step
    # A few layers may be parallel hyperplanes. On a grid, no two points are closer than the layers.
    layer = points[magnitudes <= radius][:_MAX_CLOSEST_PAIR_COUNT]
    pair_distances = np.linalg.norm(layer[:, None] - layer, axis=2)
    return step if np.count_nonzero(pair_distances < step / 2) == len(layer) else 0


def _exceeds_count(counts: Indices, other_counts: Indices | Vector) -> Mask:
    return counts - other_counts > _MIN_LAYER_Z_SCORE * np.sqrt(counts + other_counts)
