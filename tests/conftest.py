import pytest
from hypothesis import is_hypothesis_test, settings

from robustfast import HuberRegressor, LADRegressor, QuantileRegressor, patch

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")

REGRESSORS = {
    "huber": HuberRegressor,
    "lad": LADRegressor,
    "quantile": lambda **params: QuantileRegressor(quantile=0.3, alpha=0, **params),
}


@pytest.fixture(params=REGRESSORS, scope="session")
def regressor(request):
    """A factory for each unpenalized convex estimator."""
    return REGRESSORS[request.param]


@pytest.fixture(scope="class")
def _patched():
    with patch():
        yield


def pytest_collection_modifyitems(items):
    # Generated problems have heavy-tailed X with nonlinear y, and mostly tied y, where these
    # warnings are correct.
    names = ["LeverageWarning", "ZeroScaleWarning", "DuplicateRowsWarning"]
    marker = pytest.mark.filterwarnings(*(f"ignore::robustfast.exceptions.{n}" for n in names))
    for item in items:
        if is_hypothesis_test(getattr(item, "function", None)):
            item.add_marker(marker)
