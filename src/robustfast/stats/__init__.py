"""Robust statistics along any axes of an array."""

from robustfast.stats._biweight import biweight_location, biweight_scale
from robustfast.stats._clipping import sigma_clip, sigma_clipped_stats
from robustfast.stats._order import median_abs_deviation, trim_mean
from robustfast.stats._pairwise import hodges_lehmann, medcouple, qn_scale

__all__ = [
    "biweight_location",
    "biweight_scale",
    "hodges_lehmann",
    "medcouple",
    "median_abs_deviation",
    "qn_scale",
    "sigma_clip",
    "sigma_clipped_stats",
    "trim_mean",
]
