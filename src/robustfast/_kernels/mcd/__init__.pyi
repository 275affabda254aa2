from typing import NamedTuple

from robustfast._typing import Indices, Mask, Matrix, Vector

UNTIL_CONVERGED: int

class Candidates(NamedTuple):
    grams: Vector
    costs: Vector

class Factorization(NamedTuple):
    whitening: Vector
    is_dependent: Mask

class Observations:
    def __init__(
        self,
        X: Matrix,
        center: Vector,
        inverse_spread: Vector,
        thread_count: int,
        *,
        rounding_variances: Vector | None = None,
        ridge: Vector | None = None,
    ) -> None: ...
    def compute_grams(self, subsets: Indices) -> Vector: ...
    def factor_gram(self, gram: Vector) -> Factorization: ...
    def compute_distances(self, whitening: Vector) -> Vector: ...
    def select_support(self, gram: Vector, support_size: int) -> Indices: ...
    def select_best_starts(
        self,
        row_indices: Indices | None,
        starts: Vector,
        *,
        support_size: int,
        step_count: int,
        max_count: int,
        restart_count: int = 0,
    ) -> Candidates: ...
