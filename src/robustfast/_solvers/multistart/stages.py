"""The staged selection of candidates on growing samples, which MM, LTS and the MCD share."""

from typing import Protocol

import numpy as np

from robustfast._typing import Indices, Vector

# The default start count is this budget over the row count, within the bounds. Small samples have
# more local minima, and their steps cost less.
_START_ROW_PRODUCT = 100_000
_MIN_DEFAULT_STARTS, _MAX_DEFAULT_STARTS = 300, 3000
# Above this rank the count falls with its cube, since few random subsets are free of outliers.
MAX_FULL_BUDGET_RANK = 40
_MIN_DETERMINISTIC_SAMPLE_SIZE = 1000

# The first stage divides the starts among disjoint groups of rows.
_MAX_GROUP_COUNT = 5
MIN_GROUP_SIZE, _MIN_STARTS_PER_GROUP = 300, 10
_MIN_ROWS_PER_PARAMETER = 20
# Above this row count, a further stage on a larger sample reduces the work on all rows.
LARGE_ROW_COUNT = 2000
_MIN_FINAL_SAMPLE_SIZE = 10_000


class StartSelector(Protocol):
    def __call__(
        self, row_indices: Indices, starts: Vector, /, *, step_count: int, max_count: int
    ) -> Vector:
        """Refine the starts on the given rows, and return the best, in ascending order of cost."""


def compute_default_start_count(row_count: int, rank: int) -> int:
    budget = max(_MIN_DEFAULT_STARTS, _START_ROW_PRODUCT // row_count)
    count = min(budget, _MAX_DEFAULT_STARTS) * min(1, MAX_FULL_BUDGET_RANK / rank) ** 3
    return int(count) if count >= _MIN_STARTS_PER_GROUP else 0


def get_group_size(rank: int) -> int:
    return max(MIN_GROUP_SIZE, _MIN_ROWS_PER_PARAMETER * rank)


def get_max_sample_size(rank: int) -> int:
    return max(_MIN_FINAL_SAMPLE_SIZE, 4 * _MAX_GROUP_COUNT * get_group_size(rank))


def get_deterministic_sample_size(rank: int) -> int:
    return max(_MIN_DETERMINISTIC_SAMPLE_SIZE, get_group_size(rank))


def select_candidates(
    select_best: StartSelector,
    sample: Indices,
    starts: Vector,
    deterministic_starts: Vector,
    *,
    rank: int,
    max_count: int,
) -> Vector:
    """Refine `starts` on groups of the shuffled `sample`, and then the best on all groups.

    The deterministic starts skip the first stage. `max_count` limits the result of the second,
    which a small sample of one group does not need.
    """
    group_size = get_group_size(rank)
    max_group_count = min(_MAX_GROUP_COUNT, len(starts) // _MIN_STARTS_PER_GROUP)
    group_count = max(1, min(max_group_count, len(sample) // group_size))
    is_large = len(sample) > LARGE_ROW_COUNT
    group_rows = sample[: group_count * group_size] if is_large else sample
    candidates = [deterministic_starts]
    for k in range(group_count):
        rows, best = group_rows[k::group_count].copy(), starts[k::group_count]
        best = select_best(rows, best, step_count=1, max_count=max(10, len(best) // 5))
        best = select_best(rows, best, step_count=2, max_count=10 if group_count == 1 else 6)
        candidates.append(best)
    best = np.concatenate(candidates)
    if is_large or group_count > 1:
        best = select_best(group_rows, best, step_count=2, max_count=max_count)
    return best
