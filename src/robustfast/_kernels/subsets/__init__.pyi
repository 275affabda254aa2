import numpy as np

from robustfast._kernels.design import Design, Targets
from robustfast._typing import Indices, Mask, Vector

def list_subsets(n: int, size: int, count: int) -> Indices: ...
def draw_subsets(n: int, size: int, count: int, seed: int, thread_count: int) -> Indices: ...
def draw_stratified_rows(n: int, size: int, seed: int) -> Indices: ...
def draw_independent_subsets(
    design: Design,
    basis: Vector,
    min_distance_ratio: float,
    fallback_indices: Indices,
    size: int,
    count: int,
    seed: int,
) -> tuple[Indices, int]: ...
def compute_squared_distances(
    design: Design, basis: Vector, row_indices: Indices, threshold: float = 0
) -> Vector: ...

class SubsetStream:
    def __init__(
        self, random_state: np.random.RandomState, n: int, size: int, is_shared: bool
    ) -> None: ...
    def draw(self, count: int) -> Indices: ...
    def return_unused_subsets(self, used_count: int) -> None: ...

def fit_subsets(
    design: Design,
    targets: Targets,
    subsets: Indices,
    is_weighted: bool = False,
    alpha: float = 0,
    min_singular_value_ratio: float = 0,
    equilibrate_rows: bool = True,
) -> Vector: ...
def apply_row_mask(design: Design, mask: Mask, keep_weights: bool = True) -> Design: ...
def compute_negative_gradient(design: Design, y: Vector, beta: Vector) -> Vector: ...
def standardize_columns(columns: Vector, is_centered: bool, thread_count: int) -> Vector: ...
