from enum import IntEnum

from robustfast._typing import Mask, Matrix, Vector

class Statistic(IntEnum):
    MAD = 0
    TRIMMED_MEAN = 1
    BIWEIGHT_LOCATION = 2
    BIWEIGHT_SCALE = 3
    CLIPPED_MOMENTS = 4
    CLIP_BOUNDS = 5

def reduce_slices(
    values: Matrix,
    mask: Mask | None,
    kept_axis_count: int,
    statistic: Statistic,
    thread_count: int,
    *,
    is_output_float32: bool = ...,
    centers: Vector | None = ...,
    omits_nan: bool = ...,
    proportion: float = ...,
    tuning_constant: float = ...,
    counts_only_inliers: bool = ...,
    sigma_lower: float = ...,
    sigma_upper: float = ...,
    ddof: float = ...,
    max_iterations: int = ...,
    uses_mean: bool = ...,
    uses_mad: bool = ...,
    is_cumulative: bool = ...,
) -> tuple[Matrix, bool, bool]: ...
