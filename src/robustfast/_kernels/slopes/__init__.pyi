from typing import Literal

from robustfast._typing import Matrix, Vector

def fit_series_slopes(
    y: Matrix,
    x: Matrix | None,
    estimator: Literal["theil", "kendall", "siegel"],
    *,
    joint_intercept: bool,
    z: float,
    period: int,
    thread_count: int,
    autocorrelation: str | None = ...,
    max_listed_pairs: int = ...,
) -> Vector: ...
