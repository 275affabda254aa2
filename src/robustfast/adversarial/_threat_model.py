"""The set of perturbations that an attacker may apply to a row."""

from contextlib import suppress
from typing import Any

import numpy as np

from robustfast._typing import Vector
from robustfast._validation.scalars import check_scalar

# Data that were scaled to the range `clip` can exceed it by a float32 rounding error.
_CLIP_TOLERANCE = 1e-6


class ThreatModel:
    """Perturbations whose ∞-norm or 2-norm is at most `eps`, and whose result is within `clip`."""

    eps: float
    is_euclidean: bool
    clip: tuple[Vector, Vector] | None

    def __init__(self, eps: float, norm: float, clip: Any, n_features: int) -> None:
        check_scalar(eps, "eps", low=0)
        if norm not in (2, np.inf):
            raise ValueError(f"norm must be 2 or np.inf, not {norm!r}.")
        self.eps, self.is_euclidean = float(eps), norm == 2
        self.clip = None if clip is None else _check_clip(clip, n_features)
        if self.is_euclidean and clip is not None:
            raise ValueError(
                "clip requires norm=np.inf: with norm=2, the clipped attack has no closed form."
            )

    def compute_bounds(self, X: Vector) -> tuple[Vector, Vector]:
        """Return the minimum and the maximum perturbed value of each entry, under the ∞-norm."""
        lower, upper = X - self.eps, X + self.eps
        if self.clip is not None:
            low, high = self.clip
            min_value = low - _CLIP_TOLERANCE * (1 + abs(low))
            max_value = high + _CLIP_TOLERANCE * (1 + abs(high))
            is_outside = (min_value > X) | (max_value < X)
            if is_outside.any():
                row, column = np.argwhere(is_outside)[0]
                raise ValueError(
                    f"X has values outside clip: column {column} contains {X[row, column]:g}, and "
                    f"its range is ({low[column]:g}, {high[column]:g}). Scale X, or widen clip."
                )
            np.maximum(lower, low, out=lower)
            np.minimum(upper, high, out=upper)
        return lower, upper


def _check_clip(clip: Any, n_features: int) -> tuple[Vector, Vector]:
    with suppress(TypeError, ValueError):
        low, high = (np.broadcast_to(np.asarray(end, np.float64), n_features) for end in clip)
        if (low <= high).all():
            return low.copy(), high.copy()
    raise ValueError(
        f"clip must be (low, high) with low <= high, each a number or an array of length "
        f"{n_features}, not {clip!r}."
    )
