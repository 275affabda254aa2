"""The risks by direct minimization over η, in exact and in 60-digit arithmetic."""

import decimal
from decimal import Decimal
from fractions import Fraction


def _trim_losses(losses, eps, weights, groups):
    """Return the retained (loss, weight) pairs in ascending order, with weights that sum to 1."""
    weights = [1] * len(losses) if weights is None else [Fraction(float(w)) for w in weights]
    groups = [0] * len(losses) if groups is None else list(groups)
    retained = []
    for label in set(groups):
        rows = zip(map(float, losses), weights, groups, strict=True)
        pairs = sorted((loss, weight) for loss, weight, group in rows if group == label and weight)
        if not pairs:
            continue
        retained_count = max(1, len(pairs) - int(Fraction(str(eps)) * len(pairs)))
        remaining = sum(weight for _, weight in pairs) * Fraction(retained_count, len(pairs))
        for loss, weight in pairs:
            retained.append((loss, min(weight, remaining)))
            remaining -= retained[-1][1]
    total = sum(weight for _, weight in retained)
    return sorted((loss, Fraction(weight) / total) for loss, weight in retained if weight)


def cvar(losses, alpha, eps=0.0, sample_weight=None, groups=None):
    """The objective is piecewise linear, so its minimum is at one of the losses."""
    retained = [(Fraction(x), w) for x, w in _trim_losses(losses, eps, sample_weight, groups)]
    return float(
        min(
            eta + sum(w * (x - eta) for x, w in retained if x > eta) / Fraction(alpha)
            for eta in {x for x, _ in retained}
        )
    )


def chi2_dro(losses, alpha, eps=0.0, sample_weight=None, groups=None):
    """Run a ternary search on the convex objective."""
    if alpha == 1:
        return cvar(losses, 1, eps, sample_weight, groups)
    with decimal.localcontext(prec=60):
        retained = [
            (Decimal(loss), Decimal(weight.numerator) / weight.denominator)
            for loss, weight in _trim_losses(losses, eps, sample_weight, groups)
        ]
        ratio = 1 / Decimal(alpha) - 1

        def compute_objective(eta):
            mean_square = sum(w * (x - eta) ** 2 for x, w in retained if x > eta)
            return eta + ((1 + ratio**2) * mean_square).sqrt()

        low, high = retained[0][0], retained[-1][0]
        low -= (high - low) / ratio
        for _ in range(200):
            step = (high - low) * Decimal("0.4")
            if compute_objective(low + step) < compute_objective(high - step):
                high -= step
            else:
                low += step
        return float(compute_objective(high))
