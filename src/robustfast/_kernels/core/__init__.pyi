from enum import IntEnum

from robustfast._typing import Indices, Vector

class Status(IntEnum):
    CONVERGED = 0
    ITERATION_LIMIT = 1
    STALLED = 2
    UNBOUNDED = 3

def run_parallel_reduce(
    values: Vector,
    visit_counts: Indices,
    chunk_starts: Indices,
    row_cost: float,
    grain_size: int,
    thread_count: int,
) -> tuple[float, float]: ...
def run_backoff(regions: list[tuple[float, float]], thread_count: int) -> list[int]: ...
def run_parallel_for(visit_counts: Indices, thread_count: int) -> None: ...
