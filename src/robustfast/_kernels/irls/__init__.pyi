from typing import NamedTuple

from robustfast._kernels.core import Status
from robustfast._kernels.design import DataSets, Design, Target
from robustfast._typing import Indices, Mask, Vector

ZERO_SCALE_FACTOR: int
ZERO_RESIDUAL_FACTOR: int

class Loss:
    def __init__(self, name: str, a: float, b: float = 0, c: float = 0) -> None: ...
    def widen(self, factor: float) -> Loss: ...
    def compute_weights(self, scaled_residuals: Vector, thread_count: int = 1) -> Vector: ...
    def compute_psi_derivatives(self, scaled_residuals: Vector) -> Vector: ...

class Criterion:
    @staticmethod
    def create_fixed_scale(loss: Loss, scale: float) -> Criterion: ...
    @staticmethod
    def create_mad_scale(loss: Loss, min_initial_scale: float) -> Criterion: ...
    @staticmethod
    def create_s_scale(dof_fraction: float) -> Criterion: ...
    @staticmethod
    def create_trimmed_scale(support_fraction: float) -> Criterion: ...

class IrlsSolver:
    def __init__(
        self, design: Design, target: Target, sample: tuple[Design, Indices] | None = None
    ) -> None: ...
    @property
    def beta(self) -> Vector: ...
    @property
    def residuals(self) -> Vector: ...
    @property
    def scale(self) -> float: ...
    @property
    def rounding_error(self) -> float: ...
    @property
    def iteration_count(self) -> int: ...
    def solve(
        self,
        criterion: Criterion,
        start: Vector,
        tol: float,
        max_iter: int,
        *,
        starts_on_sample: bool = False,
    ) -> Status: ...

class BestFit:
    def __init__(
        self, solver: IrlsSolver, criterion: Criterion, beta: Vector, tol: float, max_iter: int
    ) -> None: ...
    @property
    def beta(self) -> Vector: ...
    @property
    def cost(self) -> float: ...
    def adopt_solver_cost(self) -> None: ...
    def try_starts(self, starts: Vector) -> None: ...
    def try_restarts(
        self, row_indices: Indices, seed: int, *, max_count: int, window: int, min_gain: float
    ) -> None: ...

class RefinedStarts(NamedTuple):
    betas: Vector
    scales: Vector

def divide_residuals(residuals: Vector, scale: float, thread_count: int) -> Vector: ...
def flag_outliers(residuals: Vector, cutoff: float, thread_count: int) -> Mask: ...
def select_best_starts(
    design: Design,
    target: Target,
    criterion: Criterion,
    row_indices: Indices,
    starts: Vector,
    *,
    step_count: int,
    max_count: int,
) -> RefinedStarts: ...
def solve_m_batch(
    data_sets: DataSets,
    loss: Loss,
    fixed_scale: float,
    min_initial_scale: float,
    tol: float,
    max_iter: int,
) -> None: ...
def solve_two_stage_batch(
    resamples: DataSets, start: Vector, criterion: Criterion, loss: Loss, tol: float, max_iter: int
) -> None: ...
