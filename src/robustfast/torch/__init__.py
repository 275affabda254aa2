"""Robust losses (`_risks.py`), attacks (`_attacks.py`) and medians (`_median.py`) for PyTorch."""

from robustfast.torch._attacks import adversarial_loss, fgsm, pgd
from robustfast.torch._risks import Chi2Loss, CVaRLoss, chi2_dro, cvar
lazy from robustfast.torch._median import geometric_median

__all__ = [
    "CVaRLoss",
    "Chi2Loss",
    "adversarial_loss",
    "chi2_dro",
    "cvar",
    "fgsm",
    "geometric_median",
    "pgd",
]
