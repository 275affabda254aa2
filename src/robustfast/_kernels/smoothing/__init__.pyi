from robustfast._typing import Indices, Matrix, Vector

def fit_lowess(
    y: Matrix,
    x: Vector,
    order: Indices,
    targets: Vector | None,
    out: Vector,
    *,
    fraction: float,
    iteration_count: int,
    delta: float,
    thread_count: int,
) -> None: ...
