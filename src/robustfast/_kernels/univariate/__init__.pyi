from robustfast._kernels.design import Design
from robustfast._typing import Mask, Matrix, Vector

def find_gaps(
    design: Design,
    columns: list[int],
    centers: Vector,
    ranges: Vector,
    factor: float,
    min_width: int,
) -> dict[int, int]: ...
def find_code_columns(design: Design) -> dict[int, tuple[float, float]]: ...
def find_overriding_rows(
    design: Design,
    j: int,
    low: float,
    high: float,
    y: Vector,
    predictions: Vector,
    weights: Vector | None,
    coefficient: float,
    min_score: float,
) -> Mask | None: ...
def compute_boxes(design: Design) -> Matrix: ...
def compute_fence_margins(design: Design, fences: Matrix, max_margin: float) -> Vector: ...
def apply_hampel_filter(
    y: Matrix, half_window: int, threshold: float, thread_count: int
) -> tuple[Matrix, Mask]: ...
