"""Outlier detection, and meta-estimators that fit after removing outlying rows.

- `_iqr.py`: `IQRDetector`, Tukey's fences. `_kernels/univariate` computes them.
- `_base.py`: the shared `fit`, which selects the inliers and fits a clone of the estimator to them.
- `_filter.py`: `FilterThenFit`, whose inliers come from an outlier detector.
- `_trim.py`: `TrimThenFit`, which repeatedly removes the rows with the highest loss.
- `_outlier_map.py`: `OutlierMapDisplay`, the plot of residuals against robust distances.
"""

from robustfast.outliers._filter import FilterThenFit
from robustfast.outliers._iqr import IQRDetector
from robustfast.outliers._outlier_map import OutlierMapDisplay
from robustfast.outliers._trim import TrimThenFit

__all__ = ["FilterThenFit", "IQRDetector", "OutlierMapDisplay", "TrimThenFit"]
