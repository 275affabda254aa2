"""Exact attacks on linear classifiers, and adversarial training.

An attack perturbs each row within a norm ball, and optionally within a range (`_threat_model.py`).
The difference of two class scores is linear in the row, so its maximum over that set has a closed
form (`_attack.py`).

`AdversarialClassifier` (`_classifier.py`) minimizes the penalized loss of those maxima. That
objective is convex but not differentiable, so `_objective.py` smooths it from below.
`_solvers/continuation.py` minimizes it by preconditioned L-BFGS, and reduces the smoothing until
the exact objective is within `tol` of the smoothed minimum.

References
----------
Goodfellow, Shlens and Szegedy (2015), "Explaining and harnessing adversarial examples".
Crammer and Singer (2001), "On the algorithmic implementation of multiclass kernel-based vector
machines".
Nesterov (2005), "Smooth minimization of non-smooth functions".
Brown (1951), "Iterative solution of games by fictitious play".
"""

from robustfast.adversarial._attack import robust_accuracy, worst_case
from robustfast.adversarial._classifier import AdversarialClassifier

__all__ = ["AdversarialClassifier", "robust_accuracy", "worst_case"]
