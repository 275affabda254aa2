"""The types from which the registry is built."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from importlib import import_module

lazy import robustfast

from .datasets import BASE_DATASET, Dataset
from .timing import measure_time

#: The module that a baseline's `run` receives. Other baselines are written in this package.
BASELINE_MODULES = {
    "scikit-learn": "sklearn.linear_model", "SciPy": "scipy.stats", "pinball-qr": "pinball",
    "statsmodels": "statsmodels.api", "scm2cpp-learn": "scm2cpp_learn", "pyqreg2": "pyqreg",
    "polars-statistics": "polars_statistics", "pymannkendall": "pymannkendall",
    "skyborn": "skyborn.calc.mann_kendall", "geomad": "geomad", "fastlowess": "fastlowess",
    "robustcov": "robustcov",
    "astropy": "astropy.stats", "reducers": "reducers",
}  # fmt: skip


@dataclass(frozen=True)
class Baseline:
    """Another implementation of a workload, called as `run([module], *arguments, **options)`."""

    name: str
    run: Callable
    #: Converts the candidate's arguments, given the options. It is not timed.
    prepare: Callable = lambda *arguments, **_: arguments
    #: False for a shape on which the baseline needs too much memory or cannot be interrupted.
    accepts_shape: Callable = lambda shape: shape[0] <= 10**6

    def measure_time(self, case, **settings):
        """Return a `Measurement`, or None if the baseline cannot be imported."""
        module_name = BASELINE_MODULES.get(self.name.removesuffix(" in a loop"))
        try:
            run = partial(self.run, import_module(module_name)) if module_name else self.run
        except ImportError as error:
            print(f"Skipping {self.name}: {error}")
            return None
        arguments = self.prepare(*case.load_arguments(), **case.options)
        return measure_time(partial(run, *arguments, **case.options), **settings)


@dataclass(frozen=True)
class Workload:
    """A robustfast function, called as `candidate(*arguments, **options)`, and its baselines."""

    name: str
    candidate: Callable
    #: The libraries that robustfast replaces. The first one that accepts the shape is used.
    replaced: Sequence[Baseline] = ()
    alternatives: Sequence[Baseline] = ()
    #: `check(candidate_result, baseline_result, *arguments, **options)` raises AssertionError if
    #: the candidate's result is worse. Required for a workload in a comparison table.
    check: Callable | None = None
    #: Converts the dataset's arrays to the candidate's arguments. It is not timed.
    prepare: Callable = lambda *arrays: arrays

    def make_cases(self, datasets, *option_sets, **options):
        """Return a case with `options` per dataset, and one on `BASE_DATASET` per option set."""
        cases = [Case(self, dataset, options) for dataset in datasets]
        return cases + [Case(self, BASE_DATASET, option_set) for option_set in option_sets]


@dataclass(frozen=True)
class Case:
    workload: Workload
    dataset: Dataset
    options: dict = field(default_factory=dict)

    @property
    def name(self):
        """A unique identifier without spaces, such as `huber/20000x12/alpha=1`."""
        dataset = self.dataset
        parts = [self.workload.name, "x".join(map(str, dataset.shape)), dataset.source]
        parts += [*dataset.transforms, *(f"{key}={value}" for key, value in self.options.items())]
        return "/".join(filter(None, parts)).replace(", ", ",").replace(" ", "_")

    def load_arguments(self):
        return self.workload.prepare(*self.dataset.load_arguments())

    def bind_candidate(self):
        """Generate the data, and return the call to time."""
        return partial(self.workload.candidate, *self.load_arguments(), **self.options)

    def measure_time(self, **settings):
        return measure_time(self.bind_candidate(), **settings)

    def get_replaced_baseline(self):
        shape = self.dataset.shape
        return next((b for b in self.workload.replaced if b.accepts_shape(shape)), None)


def fit_estimator(class_name, defaults, module, *data, **options):
    return getattr(module, class_name)(**defaults | options).fit(*data)


def make_fit_candidate(class_name, **defaults):
    return lambda *data, **kwargs: fit_estimator(class_name, defaults, robustfast, *data, **kwargs)


def make_fit_baseline(library, class_name, *, max_row_count=10**6, **defaults):
    fit = partial(fit_estimator, class_name, defaults)
    return Baseline(library, fit, accepts_shape=lambda shape: shape[0] <= max_row_count)
