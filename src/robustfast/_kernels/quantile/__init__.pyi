from robustfast._kernels.core import Status
from robustfast._kernels.design import DataSets, Design, Target
from robustfast._typing import Vector

class QuantileResult:
    @property
    def beta(self) -> Vector: ...
    @property
    def basis_rows(self) -> list[int]: ...
    @property
    def n_iter(self) -> int: ...
    @property
    def status(self) -> Status: ...
    @property
    def has_ties(self) -> bool: ...

def solve_quantile(
    design: Design,
    target: Target,
    quantile: float,
    penalty: Vector | None = None,
    duals: Vector | None = None,
) -> QuantileResult: ...
def solve_quantiles(
    design: Design, target: Target, quantiles: list[float]
) -> list[QuantileResult]: ...
def solve_quantile_batch(data_sets: DataSets, quantile: float) -> None: ...
