"""The corpus: ordinary design matrices, each generated from a seed with a known signal.

To add a design, add a function from a `Generator` to a `Dataset` to `DESIGNS`.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse
from sklearn.decomposition import PCA
from sklearn.kernel_approximation import Nystroem, RBFSampler
from sklearn.preprocessing import (
    KBinsDiscretizer,
    MinMaxScaler,
    OneHotEncoder,
    PolynomialFeatures,
    RobustScaler,
    SplineTransformer,
    StandardScaler,
)

# ci/corpus_speed.py replaces the row counts to time larger designs.
ROW_COUNT = 400
LARGE_ROW_COUNT = 1000
OUTLIER_SHIFT = 30  # in standard deviations of the noise


@dataclass(frozen=True)
class Dataset:
    X: np.ndarray | sparse.sparray
    y: np.ndarray
    signal: np.ndarray  # y without noise and outliers
    noise_scale: float  # the standard deviation of the noise
    is_valid_row: np.ndarray  # False for outliers, missing-value codes and zero weights
    weights: np.ndarray | None = None
    has_missing_codes: bool = False
    # A matrix with the span of X, if float64 cannot resolve that span from X itself.
    equivalent_X: np.ndarray | None = None


def convert_to_float64(X):
    return (X.toarray() if sparse.issparse(X) else X).astype(float)


def add_noise(rng, X, signal, noise_scale):
    y = signal + rng.normal(0, noise_scale, len(signal))
    return Dataset(X, y, signal, noise_scale, np.ones(len(y), dtype=bool))


def add_linear_response(rng, X):
    """Give each column an effect of similar size, and add noise of a fifth of the signal."""
    values = convert_to_float64(X)
    signal = StandardScaler().fit_transform(values) @ rng.normal(size=X.shape[1])
    return add_noise(rng, X, signal, signal.std() / 5)


def draw_seed(rng):
    return int(rng.integers(2**31))


def draw_dummies(rng, level_count):
    """Return a full set of dummies, for levels whose frequencies fall as 1 / rank."""
    frequencies = 1 / np.arange(1, level_count + 1)
    levels = rng.choice(level_count, (ROW_COUNT, 1), p=frequencies / frequencies.sum())
    return OneHotEncoder(sparse_output=False).fit_transform(levels)


def draw_measurements(rng):
    """Return five correlated columns with different origins and units."""
    X = rng.normal(size=(ROW_COUNT, 5)) + rng.normal(size=(ROW_COUNT, 1))
    return X * [1, 10, 0.01, 500, 3] + [0, 170, 1, 3000, -40]


def make_splines(rng, **params):
    x = rng.normal(size=(LARGE_ROW_COUNT, 3))
    return add_noise(rng, SplineTransformer(**params).fit_transform(x), np.sin(x).sum(axis=1), 0.3)


def make_periodic_splines(rng):
    hours = rng.uniform(0, 24, (ROW_COUNT, 1))
    X = SplineTransformer(n_knots=9, extrapolation="periodic").fit_transform(hours)
    return add_noise(rng, X, 5 * np.sin(2 * np.pi * hours[:, 0] / 24), 1)


def make_radial_basis(rng):
    x = rng.random((LARGE_ROW_COUNT, 1))
    X = np.exp(-((x - np.linspace(0, 1, 20)) ** 2) / 0.0032)
    return add_noise(rng, X, 10 * np.sin(12 * x[:, 0]), 1)


def make_kernel_features(rng, transformer_class):
    transformer = transformer_class(gamma=0.5, n_components=12, random_state=draw_seed(rng))
    return add_linear_response(rng, transformer.fit_transform(rng.normal(size=(ROW_COUNT, 2))))


def make_polynomials(rng):
    X = PolynomialFeatures(3).fit_transform(rng.uniform([0, 20], [10, 80], (ROW_COUNT, 2)))
    return add_linear_response(rng, X)


def make_year_powers(rng):
    years = rng.integers(1980, 2025, (ROW_COUNT, 1))
    t = (years[:, 0] - 2000) / 10
    return add_noise(rng, PolynomialFeatures(3).fit_transform(years), t**3 - 2 * t**2 + t, 0.5)


def make_one_hot(rng):
    X = np.c_[draw_dummies(rng, 8), draw_dummies(rng, 3), rng.normal(size=ROW_COUNT)]
    return add_linear_response(rng, X)


def make_bins(rng):
    transformer = KBinsDiscretizer(6, encode="onehot-dense")
    return add_linear_response(rng, transformer.fit_transform(rng.normal(size=(ROW_COUNT, 2))))


def make_measurements(rng, transformer_class):
    return add_linear_response(rng, transformer_class().fit_transform(draw_measurements(rng)))


def make_interactions(rng):
    """Return the columns of the formula y ~ group * x + group * treated, in treatment coding."""
    groups = np.c_[np.ones(ROW_COUNT), draw_dummies(rng, 4)[:, 1:]]
    x, is_treated = rng.normal(50, 10, (ROW_COUNT, 1)), rng.random((ROW_COUNT, 1)) < 0.5
    return add_linear_response(rng, np.c_[groups, groups * x, groups * is_treated])


def make_proportions(rng):
    X = rng.dirichlet(np.ones(4), LARGE_ROW_COUNT)
    return add_noise(rng, X, X @ [1, 2, 3, 4], 0.1)


def make_parts_and_total(rng):
    parts = rng.lognormal(5, 0.5, (ROW_COUNT, 3)).round(2)
    return add_linear_response(rng, np.c_[parts, parts.sum(axis=1)])


def make_dates(rng):
    days = rng.integers(0, 1500, (ROW_COUNT, 1)).astype("timedelta64[D]")
    return add_linear_response(rng, (np.datetime64("2020-01-01") + days).astype("datetime64[us]"))


def make_timestamps(rng):
    """Return a week of Unix times in seconds, beside the hour of the day and a weekend flag."""
    seconds = np.sort(rng.integers(0, 7 * 86400, ROW_COUNT))
    X = np.c_[1_704_067_200 + seconds, seconds // 3600 % 24, seconds >= 5 * 86400]
    return add_linear_response(rng, X)


def make_yearly_totals(rng):
    t = np.arange(18.0)
    median = 800 + 70 * t
    y = np.round(median * rng.lognormal(0, 0.5, 18))
    noise_scale = np.sqrt(np.mean(median**2) * (np.exp(0.5) - np.exp(0.25)))
    return Dataset(t[:, None] + 2002, y, median, noise_scale, np.ones(18, dtype=bool))


def make_counts(rng):
    return add_linear_response(rng, rng.poisson([0.1, 0.5, 2, 30], (ROW_COUNT, 4)))


def make_ratings(rng):
    """Return ratings from 1 to 5 in both X and y, so that rows and residuals have many ties."""
    X = 1 + rng.binomial(4, rng.beta(3, 2, (ROW_COUNT, 1)), (ROW_COUNT, 3))
    dataset = add_noise(rng, X, X @ [0.5, 0.3, 0.2], 0.5)
    y = np.clip(dataset.y.round(), 1, 5)
    return replace(dataset, y=y, noise_scale=np.std(y - dataset.signal))


def make_idle_sensor(rng):
    x = np.r_[rng.normal(0, 0.01, ROW_COUNT * 3 // 4), rng.uniform(10, 100, ROW_COUNT * 3 // 20)]
    X = np.c_[x, rng.normal(20, 3, len(x))]
    return add_noise(rng, X, X @ [2, 0.1], 0.5)


def make_mostly_zero_columns(rng):
    X = rng.exponential(size=(ROW_COUNT, 8)) * (rng.random((ROW_COUNT, 8)) < 0.1)
    return add_linear_response(rng, X)


def make_heavy_tailed_columns(rng):
    X = np.c_[rng.lognormal(0, 1.5, (ROW_COUNT, 2)), rng.standard_t(2, (ROW_COUNT, 2))]
    return add_noise(rng, X, X.sum(axis=1), 1)


def make_normal_columns(rng):
    X = rng.normal(size=(ROW_COUNT, 4))
    return add_noise(rng, X, X.sum(axis=1), 0.5)


def make_mixed_units(rng):
    dataset = make_normal_columns(rng)
    return replace(dataset, X=dataset.X * [1e-12, 1e-3, 1e6, 1e15])


def make_weighted(rng, draw_weights):
    return replace(make_normal_columns(rng), weights=draw_weights(rng))


def make_zero_weights(rng):
    dataset = make_one_hot(rng)
    weights = rng.integers(0, 4, ROW_COUNT).astype(float)
    y = np.where(weights > 0, dataset.y, -9999)
    return replace(dataset, y=y, weights=weights, is_valid_row=weights > 0)


def make_missing_codes(rng, code, probability):
    dataset = make_normal_columns(rng)
    is_missing = rng.random(dataset.X.shape) < probability
    is_missing[0, 0] = True
    X = np.where(is_missing, code, dataset.X)
    return replace(dataset, X=X, is_valid_row=~is_missing.any(axis=1), has_missing_codes=True)


def make_shared_fill_values(rng, unit):
    """Put 1e18 in two columns of five rows, which forces the two coefficients to cancel."""
    dataset = make_normal_columns(rng)
    X, is_valid = dataset.X.copy(), np.arange(ROW_COUNT) >= 5
    X[~is_valid, :2] = 1e18
    equivalent_X = np.c_[X[:, 0] - X[:, 1], ~is_valid, X[:, 2:]]
    return replace(
        dataset,
        X=X * unit,
        is_valid_row=is_valid,
        has_missing_codes=True,
        equivalent_X=equivalent_X,
    )


def add_y_outliers(rng, make_base):
    dataset = make_base(rng)
    is_outlier = rng.random(len(dataset.y)) < 0.05
    y = dataset.y + OUTLIER_SHIFT * dataset.noise_scale * is_outlier
    return replace(dataset, y=y, is_valid_row=~is_outlier)


def convert_design(make_base, *converters):
    """Return a generator like `make_base` that passes X through each of `converters`."""

    def make_converted(rng):
        dataset = make_base(rng)
        for convert in converters:
            dataset = replace(dataset, X=convert(dataset.X))
        return dataset

    return make_converted


def standardize_columns(X):
    return StandardScaler().fit_transform(X)


DESIGNS = {
    "splines": make_splines,
    "splines_no_bias": partial(make_splines, include_bias=False),
    "splines_periodic": make_periodic_splines,
    "radial_basis": make_radial_basis,
    "radial_basis_standardized": convert_design(make_radial_basis, standardize_columns),
    "nystroem": partial(make_kernel_features, transformer_class=Nystroem),
    "fourier_features": partial(make_kernel_features, transformer_class=RBFSampler),
    "polynomials": make_polynomials,
    "year_powers": make_year_powers,
    "one_hot": make_one_hot,
    "one_hot_standardized": convert_design(make_one_hot, standardize_columns),
    "bins": make_bins,
    "pca": partial(make_measurements, transformer_class=PCA),
    "min_max_scaled": partial(make_measurements, transformer_class=MinMaxScaler),
    "robust_scaled": convert_design(make_periodic_splines, RobustScaler().fit_transform),
    "interactions": make_interactions,
    "proportions": make_proportions,
    "float32_proportions": convert_design(make_proportions, np.float32),
    "float32_splines": convert_design(make_splines, np.float32),
    "float32_parts_and_total": convert_design(make_parts_and_total, np.float32),
    "dates": make_dates,
    "timestamps": make_timestamps,
    "yearly_totals": make_yearly_totals,
    "mixed_units": make_mixed_units,
    "counts": make_counts,
    "ratings": make_ratings,
    "idle_sensor": make_idle_sensor,
    "heavy_tailed_columns": make_heavy_tailed_columns,
    "lognormal_weights": partial(
        make_weighted, draw_weights=lambda rng: rng.lognormal(0, 2, ROW_COUNT)
    ),
    "pareto_weights": partial(make_weighted, draw_weights=lambda rng: rng.pareto(0.5, ROW_COUNT)),
    "zero_weights": make_zero_weights,
    "y_outliers": partial(add_y_outliers, make_base=make_periodic_splines),
    "missing_code_once": partial(make_missing_codes, code=-9999, probability=0),
    "missing_codes": partial(make_missing_codes, code=-999, probability=0.01),
    "fill_values": partial(make_shared_fill_values, unit=1),
    "fill_values_rescaled": partial(make_shared_fill_values, unit=1e-10),
    "sparse_splines": convert_design(make_periodic_splines, sparse.csr_array),
    "sparse_one_hot": convert_design(make_one_hot, sparse.csr_array),
    "sparse_mostly_zero": convert_design(make_mostly_zero_columns, sparse.csc_array),
    "sparse_float32_proportions": convert_design(make_proportions, np.float32, sparse.csr_array),
}


def make_dataset(design, seed):
    return DESIGNS[design](np.random.default_rng(seed))
