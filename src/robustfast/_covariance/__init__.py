"""The estimators that are based on the minimum covariance determinant (MCD).

min_cov_det.py         `MinCovDet`: the search (../_solvers/multistart/mcd.py), then reweighting.
elliptic_envelope.py   `EllipticEnvelope`: a threshold on its distances.
scatter.py             The mean, covariance and distances of a subset, which may be singular.
reweighting.py         The choice of the inliers, also where discrete columns cause an exact fit.
"""
