from enum import IntEnum

from robustfast._kernels.core import Status
from robustfast._kernels.design import DataSets, Design, Target
from robustfast._typing import Mask, Vector

class Method(IntEnum):
    NEWTON = 0
    NEWTON_FROM_LAD = 1
    INTERIOR_POINT = 2
    ANDERSON = 3
    MATRIX_FREE_NEWTON = 4
    MATRIX_FREE_INTERIOR_POINT = 5

class HuberSolution:
    beta: Vector
    sigma: float
    l1_norm: float
    outlier_mask: Mask
    n_iter: int
    status: Status
    method: Method

def solve_huber(
    design: Design,
    target: Target,
    method: Method,
    penalty: Vector | None,
    epsilon: float,
    max_iter: int,
    tol: float = 0,
    initial_beta: Vector | None = None,
    initial_sigma: float = 0,
    max_product_count: int = 0,
) -> HuberSolution: ...
def solve_huber_batch(data_sets: DataSets, epsilon: float, tol: float, max_iter: int) -> None: ...
