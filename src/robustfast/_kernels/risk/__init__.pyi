from robustfast._typing import Indices, Matrix, Vector

def solve_risks(
    losses: Matrix,
    sample_weights: Vector | None,
    order: Indices | None,
    group_stops: Indices | None,
    alpha: float,
    eps: float,
    thread_count: int,
    gradient: Matrix | None,
    *,
    is_chi2: bool,
    omit_nan: bool,
) -> float | Vector: ...
