"""Cross-validation with partly corrupted training rows and clean test rows."""

import copy
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from sklearn.base import BaseEstimator, clone, is_classifier
from sklearn.metrics import check_scoring
from sklearn.model_selection import ShuffleSplit, StratifiedShuffleSplit, check_cv
from sklearn.utils import _safe_indexing, check_random_state, indexable
from sklearn.utils.parallel import Parallel, delayed

from robustfast._typing import Data, Mask, Vector
from robustfast._validation.containers import unwrap_container

_DEFAULT_SPLIT_COUNT = 5
_DEFAULT_TEST_FRACTION = 0.3


class ContaminationCurve(NamedTuple):
    """The result of `contamination_curve`, a named tuple.

    Attributes
    ----------
    fractions : ndarray of shape (n_fractions,)
    scores : dict of ndarray of shape (n_fractions, n_splits)
        The scores of each estimator, by its name.
    """

    fractions: Vector
    scores: dict[Any, Vector]


def contamination_curve(
    estimators: Any,
    X: Data,
    y: Data,
    corrupt: Callable[[Data, Data, Mask], tuple[Data, Data]],
    fractions: Data,
    *,
    cv: Any = None,
    groups: Data = None,
    scoring: Any = None,
    random_state: Any = None,
    n_jobs: int | None = None,
    verbose: int = 0,
) -> ContaminationCurve:
    """Corrupt a fraction of the training rows, fit, and score on clean test rows.

    Within a split all estimators receive the same data, and the corrupted rows of a larger fraction
    include those of a smaller one.

    Parameters
    ----------
    estimators : mapping from names to estimators, list of estimators, or estimator
    X, y : any input that the estimators accept
    corrupt : callable
        ``corrupt(X, y, mask)`` receives a copy of the training data, and returns X and y with the
        rows in the boolean mask corrupted. See `wrong_units`.
    fractions : array-like
        Fractions of the training rows, from 0 to 1.
    cv : int, splitter or iterable, default=None
        As in `cross_validate`. None means five random splits with 30% for testing, stratified
        for classifiers.
    groups : array-like of shape (n_samples,), default=None
        Passed to the splitter.
    scoring : str or callable, default=None
        None means each estimator's `score`.
    random_state : int, RandomState instance or None, default=None
        Seeds the default splits and the choice of rows.
    n_jobs, verbose : int
        Passed to joblib. A positive `verbose` reports progress.

    Returns
    -------
    fractions : ndarray of shape (n_fractions,)
    scores : dict of ndarray of shape (n_fractions, n_splits)

    Examples
    --------
    >>> import numpy as np
    >>> from robustfast import LADRegressor
    >>> from robustfast.evaluation import contamination_curve, wrong_units
    >>> X = np.arange(100.0).reshape(-1, 1)
    >>> curve = contamination_curve(
    ...     {"LAD": LADRegressor()}, X, 2 * X[:, 0], wrong_units(y=10), [0, 0.1], random_state=0
    ... )
    >>> curve.scores["LAD"].mean(axis=1).round(6)
    array([1., 1.])
    """
    named_estimators = _name_estimators(estimators)
    fractions = np.array(fractions, np.float64, ndmin=1)
    if fractions.ndim != 1 or not fractions.size or not ((fractions >= 0) & (fractions <= 1)).all():
        raise ValueError(f"fractions must be one or more numbers from 0 to 1, not {fractions}.")
    if not callable(corrupt):
        raise TypeError(f"corrupt must be a function of X, y and a mask, not {corrupt!r}.")
    if isinstance(scoring, list | tuple | set | dict):
        raise ValueError(f"scoring must be one name or one callable, not {scoring!r}.")
    X, y, groups = indexable(*map(unwrap_container, (X, y, groups)))
    rng = check_random_state(random_state)
    stratify = all(map(is_classifier, named_estimators.values()))
    if cv is None:
        splitter_class = StratifiedShuffleSplit if stratify else ShuffleSplit
        cv = splitter_class(
            _DEFAULT_SPLIT_COUNT, test_size=_DEFAULT_TEST_FRACTION, random_state=rng
        )
    splits = list(check_cv(cv, y, classifier=stratify).split(X, y, groups))
    scorers = [check_scoring(estimator, scoring) for estimator in named_estimators.values()]

    def generate_tasks() -> Iterator[Any]:
        # `corrupt` runs sequentially here, so a random one is reproducible for any `n_jobs`.
        for split in splits:
            train, test = ([_safe_indexing(data, indices) for data in (X, y)] for indices in split)
            row_ranks = rng.permutation(np.shape(train[1])[0])
            for fraction in fractions:
                mask = row_ranks < round(fraction * len(row_ranks))
                corrupted = corrupt(copy.deepcopy(train[0]), copy.deepcopy(train[1]), mask)
                if not isinstance(corrupted, tuple | list) or len(corrupted) != 2:
                    raise TypeError(f"corrupt must return the pair (X, y), not {corrupted!r:.80}.")
                for estimator, scorer in zip(named_estimators.values(), scorers, strict=True):
                    yield delayed(_fit_and_score)(estimator, scorer, corrupted, test)

    flat_scores = Parallel(n_jobs, verbose=verbose)(generate_tasks())
    scores = np.reshape(flat_scores, (len(splits), -1, len(named_estimators)))
    return ContaminationCurve(fractions, dict(zip(named_estimators, scores.T, strict=True)))


def _fit_and_score(estimator: BaseEstimator, scorer: Any, train: Any, test: Any) -> float:
    return float(scorer(clone(estimator).fit(*train), *test))


def _name_estimators(estimators: Any) -> Mapping[Any, BaseEstimator]:
    """Return the estimators by name. One without a name is named by its repr."""
    if not isinstance(estimators, Mapping):
        items = [estimators] if hasattr(estimators, "fit") else list(estimators)
        estimators = dict(item if isinstance(item, tuple) else (repr(item), item) for item in items)
        if len(estimators) < len(items):
            raise ValueError(
                f"estimators has {len(items)} items but only {len(estimators)} distinct names. "
                "Pass a mapping from names to estimators."
            )
    if not estimators:
        raise ValueError("estimators is empty.")
    return dict(estimators)
