"""The objective of `DOROClassifier`, and its minimum for fixed retained rows, by SLSQP."""

import numpy as np
from scipy import optimize, special

from tests.reference import risk as risks


def compute_scales(X, weights):
    """The weights must be integers."""
    scales = []
    for column in np.repeat(X, weights, axis=0).T:
        deviations = abs(column - np.quantile(column, 0.5, method="lower"))
        scales.append(np.quantile(deviations[deviations > 0], 0.5, method="lower"))
    return np.array(scales)


def compute_losses(X, y, coef, intercept):
    scores = X @ coef.T + intercept
    if len(coef) == 1:
        scores = np.c_[np.zeros(len(X)), scores]
    return -special.log_softmax(scores, axis=1)[np.arange(len(X)), y]


def compute_objective(model, X, y, weights):
    losses = compute_losses(X, y, model.coef_, model.intercept_)
    compute_risk = risks.chi2_dro if model.risk == "chi2" else risks.cvar
    penalty = model.l2_regularization * np.sum((model.coef_ * compute_scales(X, weights)) ** 2)
    return compute_risk(losses, model.alpha_, model.eps, weights, y) + penalty / 2 / weights.sum()


def minimize_on_retained_rows(model, X, y, weights):
    """Return the minimum of the convex objective on the rows that `model` retains."""
    losses, retained = compute_losses(X, y, model.coef_, model.intercept_), weights.astype(float)
    for label in set(y):
        rows = np.flatnonzero(y == label)
        remaining = int(model.eps * len(rows)) / len(rows) * weights[rows].sum()
        for row in rows[np.argsort(-losses[rows])]:
            retained[row] -= (dropped := min(retained[row], remaining))
            remaining -= dropped
    retained /= retained.sum()
    class_count, scales = len(model.coef_), compute_scales(X, weights)
    boundaries = np.cumsum([model.coef_.size, class_count, 1])

    def split_variables(variables):
        coef, intercept, eta, excess = np.split(variables, boundaries)
        return coef.reshape(class_count, -1), intercept, eta[0], excess

    def compute_value(variables):
        coef, _, eta, excess = split_variables(variables)
        if model.risk == "chi2":
            risk = eta + np.sqrt((1 + (1 / model.alpha_ - 1) ** 2) * (retained @ excess**2))
        else:
            risk = eta + retained @ excess / model.alpha_
        return risk + model.l2_regularization * np.sum((coef * scales) ** 2) / 2 / weights.sum()

    def compute_slacks(variables):
        coef, intercept, eta, excess = split_variables(variables)
        return np.r_[excess + eta - compute_losses(X, y, coef, intercept), excess]

    start = np.r_[np.zeros(boundaries[-1]), np.full(len(X), 2.0)]
    constraints = {"type": "ineq", "fun": compute_slacks}
    result = optimize.minimize(
        compute_value, start, constraints=constraints, tol=1e-10, options={"maxiter": 1000}
    )
    assert result.success
    return result.fun
