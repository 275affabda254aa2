from robustfast._kernels.design import Design
from robustfast._typing import Matrix, Vector

class MedianResult:
    def __init__(self, medians: Vector, pass_count: int, unconverged_count: int) -> None: ...
    @property
    def medians(self) -> Vector: ...
    @property
    def pass_count(self) -> int: ...
    @property
    def unconverged_count(self) -> int: ...

def find_geometric_medians(
    point_sets: Matrix,
    weights: Vector | None,
    tol: float,
    max_passes: int,
    thread_count: int,
    *,
    omit_non_finite: bool,
) -> MedianResult: ...
def compute_convex_combination(
    points: Design, origin_index: int, coefficients: Vector, *, with_distances: bool
) -> tuple[Vector, Vector]: ...
def estimate_gram_matrix(columns: Design, origin_index: int, block_stride: int) -> Vector: ...
