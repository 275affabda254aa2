"""The trial loop and its limits. It knows the model only through a `TrialBackend`."""

import math
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
lazy from sklearn.utils import check_random_state

from robustfast._kernels.subsets import SubsetStream
from robustfast._typing import Indices, Mask

# With `max_trials=None`, the first limit applies until some trial is valid, and then the second.
MIN_TRIAL_COUNT, DEFAULT_TRIAL_LIMIT = 100, 10_000
# A backend returns these in place of an inlier count.
INVALID_DATA, INVALID_MODEL = -1, -2

_thread_state = threading.local()


class TrialBackend(Protocol):
    """Fits a model to subsets of the rows, and finds its inliers at a fixed threshold."""

    row_count: int

    def get_batch_size(self, trial_count: int, subset_size: int) -> int:
        """Return the number of subsets to evaluate at once after `trial_count` trials."""

    def evaluate_subsets(self, subsets: Indices, min_inlier_count: int) -> list[int]:
        """Return the inlier count of each fit. One below `min_inlier_count` may be too low."""

    def get_model(self, batch_index: int) -> Any:
        """Return the fit to one of the subsets of the last batch."""

    def compute_score(self, model: Any, subset: Indices) -> float:
        """Return the score that breaks a tie between inlier counts. Higher is better."""

    def find_inliers(self, model: Any) -> Mask: ...


@dataclass(slots=True)
class TrialOptions:
    """The parameters of `RANSACRegressor`, with `min_samples` resolved to `subset_size`."""

    subset_size: int
    max_trials: float | None
    stop_probability: float
    max_skips: float = math.inf
    stop_n_inliers: float = math.inf
    stop_score: float = math.inf


@dataclass(slots=True)
class TrialResult:
    """`model` is that of the best trial, or None if no valid trial had an inlier."""

    model: Any = None
    inlier_count: int = 1
    trial_count: int = 0
    no_inlier_count: int = 0
    invalid_data_count: int = 0
    invalid_model_count: int = 0
    #: Whether DEFAULT_TRIAL_LIMIT ended the search before `stop_probability` was reached.
    is_truncated: bool = False
    #: Whether `max_skips` ended the search. The last trial then counts, but draws no subset.
    is_skip_limited: bool = False

    @property
    def skip_count(self) -> int:
        return self.no_inlier_count + self.invalid_data_count + self.invalid_model_count


type LocalOptimizer = Callable[[Any], tuple[Any, Mask]]


def compute_required_trials(inlier_fraction: float, subset_size: int, probability: float) -> float:
    """Return the number of trials that include an outlier-free subset with `probability`."""
    search_failure = max(sys.float_info.epsilon, 1 - probability)
    trial_failure = max(sys.float_info.epsilon, 1 - inlier_fraction**subset_size)
    if search_failure == 1:
        return 0
    if trial_failure == 1:
        return math.inf
    return math.ceil(math.log(search_failure) / math.log(trial_failure))


def run_trials(
    backend: TrialBackend,
    options: TrialOptions,
    draw_subsets: Callable[[int], Indices],
    optimize_locally: LocalOptimizer | None = None,
) -> TrialResult:
    """Return the trial with the most inliers. Batches give the result of a sequential loop.

    `optimize_locally` maps a model to a refit and its inliers. It is applied to each trial with
    more inliers than all previous ones, and then only the refits are ranked.
    """
    result, min_inlier_count, size = TrialResult(), 1, options.subset_size
    trial_limit = max_trials = options.max_trials or 0
    if options.max_trials is None:
        trial_limit, max_trials = MIN_TRIAL_COUNT, DEFAULT_TRIAL_LIMIT
    required_count, has_skip_limit = math.inf, options.max_skips < math.inf
    inlier_counts: list[int] = []
    # A score costs a pass over the rows, so it is None until a tie or `stop_score` needs it.
    best_score: float | None = -math.inf
    index, best_subset = 0, np.zeros(0, np.intp)
    while result.trial_count < trial_limit:
        result.trial_count += 1
        if has_skip_limit and result.skip_count > options.max_skips:
            result.is_skip_limited = True
            return result
        if (index := index + 1) >= len(inlier_counts):
            batch_size = backend.get_batch_size(result.trial_count, size)
            subsets = draw_subsets(int(min(batch_size, trial_limit - result.trial_count + 1)))
            inlier_counts, index = backend.evaluate_subsets(subsets, min_inlier_count), 0
        if (inlier_count := inlier_counts[index]) < min_inlier_count:
            if inlier_count >= 0:
                result.no_inlier_count += 1
            result.invalid_data_count += inlier_count == INVALID_DATA
            result.invalid_model_count += inlier_count == INVALID_MODEL
            continue
        model, score, min_inlier_count = backend.get_model(index), None, inlier_count
        if optimize_locally is not None:
            model, mask = optimize_locally(model)
            min_inlier_count, inlier_count = inlier_count + 1, int(np.count_nonzero(mask))
            if inlier_count < result.inlier_count:
                continue
        if inlier_count == result.inlier_count or options.stop_score < math.inf:
            score = backend.compute_score(model, subsets[index])
            if best_score is None:
                best_score = backend.compute_score(result.model, best_subset)
            if inlier_count == result.inlier_count and score < best_score:
                continue
        result.model, result.inlier_count = model, inlier_count
        best_score, best_subset = score, subsets[index]
        fraction = inlier_count / backend.row_count
        required_count = compute_required_trials(fraction, size, options.stop_probability)
        trial_limit = min(max_trials, required_count)
        if inlier_count >= options.stop_n_inliers or (
            score is not None and score >= options.stop_score
        ):
            return result
    result.is_truncated = options.max_trials is None and required_count > result.trial_count
    return result


def run_seeded_trials(
    backend: TrialBackend,
    options: TrialOptions,
    random_state: Any,
    optimize_locally: LocalOptimizer | None = None,
) -> TrialResult:
    """Call `run_trials` on the subsets that scikit-learn draws from `random_state`."""
    is_seed = isinstance(random_state, int | np.integer)
    generator = _seed_random_state(random_state) if is_seed else check_random_state(random_state)
    stream = SubsetStream(generator, backend.row_count, options.subset_size, is_shared=not is_seed)
    result = run_trials(backend, options, stream.draw, optimize_locally)
    stream.return_unused_subsets(used_count=result.trial_count - result.is_skip_limited)
    return result


def _seed_random_state(seed: Any) -> np.random.RandomState:
    """Return this thread's generator, reseeded. A new one costs more than a small search."""
    if not hasattr(_thread_state, "random_state"):
        _thread_state.random_state = np.random.RandomState()
    random_state: np.random.RandomState = _thread_state.random_state
    random_state.seed(seed)
    return random_state
