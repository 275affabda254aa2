"""A Dask array of masked arrays is treated as the masked array that it computes to."""

import dask.array
import numpy as np
import pytest

from robustfast import HuberRegressor
from tests.datasets import make_regression_data


@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_fit_rejects_masked_values(name):
    X, y = make_regression_data(40, 2)
    arguments = {"X": X, "y": y, "sample_weight": np.ones(40)}
    masked = np.ma.array(arguments[name])
    masked[0] = np.ma.masked
    with pytest.raises(ValueError, match=f"{name} contains masked values"):
        HuberRegressor().fit(**arguments | {name: dask.array.from_array(masked)})
