"""Fast, exact learning from data with outliers."""

# `_threads` is eager because it registers a handler that must exist before the first fork.
from robustfast import _threads, exceptions  # noqa: F401
lazy from robustfast._classification.doro import DOROClassifier
lazy from robustfast._config import __version__ as __version__
lazy from robustfast._config import show_config
lazy from robustfast._covariance.elliptic_envelope import EllipticEnvelope
lazy from robustfast._covariance.min_cov_det import MinCovDet
lazy from robustfast._fit_many import fit_many
lazy from robustfast._hampel import hampel
lazy from robustfast._hyperplane import ransac_hyperplane
lazy from robustfast._lowess import lowess
lazy from robustfast._median import geometric_median
lazy from robustfast._patch import patch, unpatch
lazy from robustfast._regression.huber import HuberRegressor
lazy from robustfast._regression.lad import LADRegressor
lazy from robustfast._regression.lts import LTSRegressor
lazy from robustfast._regression.m import MRegressor
lazy from robustfast._regression.mm import MMRegressor
lazy from robustfast._regression.quantile import QuantileRegressor
lazy from robustfast._regression.ransac import RANSACRegressor
lazy from robustfast._regression.theil_sen import TheilSenRegressor
lazy from robustfast._risk import chi2_dro, cvar
lazy from robustfast._slopes import siegelslopes, theilslopes
lazy from robustfast._summary import summary
lazy from robustfast._trend import mann_kendall

__all__ = [
    "DOROClassifier",
    "EllipticEnvelope",
    "HuberRegressor",
    "LADRegressor",
    "LTSRegressor",
    "MMRegressor",
    "MRegressor",
    "MinCovDet",
    "QuantileRegressor",
    "RANSACRegressor",
    "TheilSenRegressor",
    "chi2_dro",
    "cvar",
    "fit_many",
    "geometric_median",
    "hampel",
    "lowess",
    "mann_kendall",
    "patch",
    "ransac_hyperplane",
    "show_config",
    "siegelslopes",
    "summary",
    "theilslopes",
    "unpatch",
]
