"""The warning categories of robustfast, for use with `warnings.filterwarnings`."""

from robustfast.exceptions._base import (
    DegenerateDataWarning,
    DroppedClassWarning,
    DuplicateRowsWarning,
    LeverageWarning,
    RobustfastWarning,
    SmallBatchWarning,
    ZeroGradientWarning,
    ZeroScaleWarning,
)
lazy from robustfast.exceptions._convergence import ConvergenceWarning

__all__ = [
    "ConvergenceWarning",
    "DegenerateDataWarning",
    "DroppedClassWarning",
    "DuplicateRowsWarning",
    "LeverageWarning",
    "RobustfastWarning",
    "SmallBatchWarning",
    "ZeroGradientWarning",
    "ZeroScaleWarning",
]
