from enum import IntEnum

from robustfast._typing import Vector

class Statistic(IntEnum):
    QN = 0
    MEDCOUPLE = 1
    WALSH_MEDIAN = 2
    DIFFERENCE_MEDIAN = 3

def compute_pairwise_statistics(
    statistic: Statistic, x: Vector, y: Vector | None, thread_count: int
) -> Vector: ...
