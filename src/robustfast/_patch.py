"""Replaces the names of scikit-learn, SciPy, statsmodels and astropy with robustfast's.

A library exports one object from several modules, and other code binds it with `from … import`.
So `_rebind_globals` replaces it by identity in every loaded module. Later imports then read the
replacement from the library.
"""

import copyreg
import functools
import gc
import inspect
import multiprocessing
import sys
import threading
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pkgutil import resolve_name
from types import FunctionType, ModuleType
from typing import Any, NamedTuple, Self

lazy import joblib.executor

# Each key is a module of another library, and the module of robustfast that has the same names.
REPLACED_NAMES = {
    ("sklearn.linear_model", "robustfast"): [
        "HuberRegressor",
        "QuantileRegressor",
        "RANSACRegressor",
        "TheilSenRegressor",
    ],
    ("sklearn.covariance", "robustfast"): ["EllipticEnvelope", "MinCovDet"],
    ("scipy.stats", "robustfast"): ["siegelslopes", "theilslopes"],
    ("scipy.stats", "robustfast.stats"): ["median_abs_deviation", "trim_mean"],
    ("statsmodels.nonparametric.smoothers_lowess", "robustfast"): ["lowess"],
    ("statsmodels.robust.scale", "robustfast.stats"): ["qn_scale"],
    ("statsmodels.stats.stattools", "robustfast.stats"): ["medcouple"],
    ("astropy.stats", "robustfast.stats"): [
        "biweight_location",
        "biweight_scale",
        "sigma_clip",
        "sigma_clipped_stats",
    ],
}
_LIBRARIES = {module_name.partition(".")[0] for module_name, _ in REPLACED_NAMES}


class _Substitution(NamedTuple):
    original: Any
    replacement: Any


class _Binding(NamedTuple):
    module_name: str
    namespace: dict[str, Any]
    name: str
    substitution: _Substitution


_lock = threading.RLock()
_active_patches: set[Patch] = set()
_replaced_bindings: list[_Binding] = []


class Patch:
    """The result of `patch`. The names stay replaced until every `Patch` is undone."""

    def undo(self) -> None:
        """End this patch. A second call has no effect."""
        with _lock:
            if _active_patches == {self}:
                _restore_globals()
                _configure_workers(is_patched=False)
            _active_patches.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.undo()

    def __reduce__(self) -> tuple[Callable[[], Patch], tuple[()]]:
        # Unpickling patches the receiving process. `_configure_workers` relies on it.
        return patch, ()


def patch() -> Patch:
    """Replace the originals in scikit-learn, SciPy, statsmodels and astropy with robustfast's.

    It has the effect of changing the import in every module, including those that are already
    loaded, so robustfast's defaults apply. It affects all threads, and the worker processes that
    joblib or `multiprocessing` start afterward. Libraries that are not installed are skipped.

    Returns
    -------
    Patch
        A context manager with an `undo` method. Calls may be nested or repeated.

    Examples
    --------
    >>> import robustfast, scipy.stats
    >>> with robustfast.patch():
    ...     scipy.stats.theilslopes is robustfast.theilslopes
    True
    >>> scipy.stats.theilslopes is robustfast.theilslopes
    False
    """
    # The imports precede the lock, since a module that is being imported may call `patch`.
    substitutions = _load_substitutions()
    with _lock:
        if not _active_patches:
            _rebind_globals(substitutions)
            _configure_workers(is_patched=True)
        _active_patches.add(handle := Patch())
    return handle


def unpatch() -> None:
    """Undo every active call of `patch`."""
    with _lock:
        for handle in list(_active_patches):
            handle.undo()


@functools.cache
def _load_substitutions() -> list[_Substitution]:
    """Import both sides, so that our classes subclass the originals before any name changes."""
    substitutions = []
    for (module_name, replacement_module_name), names in REPLACED_NAMES.items():
        if find_spec(module_name.partition(".")[0]) is None:
            continue
        for name in names:
            original = resolve_name(f"{module_name}:{name}")
            replacement = resolve_name(f"{replacement_module_name}:{name}")
            if name.startswith("sigma_clip"):
                replacement = _add_clipping_fallback(original, replacement)
            substitutions.append(_Substitution(original, replacement))
    return substitutions


def _add_clipping_fallback(original: Any, replacement: Any) -> Any:
    """Pass `grow` and callables to astropy, since the caller cannot be edited to avoid them."""
    signature = inspect.signature(replacement)

    @functools.wraps(original)
    def clip_values(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs).arguments
        has_callable = callable(arguments.get("cenfunc")) or callable(arguments.get("stdfunc"))
        return (original if has_callable or arguments.get("grow") else replacement)(*args, **kwargs)

    return clip_values


def _find_bindings(substitutions_by_id: dict[int, _Substitution]) -> Iterator[_Binding]:
    """Yield each global whose value has one of these ids."""
    # `vars` would execute a module that `importlib.util.LazyLoader` has deferred.
    namespaces = [
        object.__getattribute__(module, "__dict__")
        for module in sys.modules.copy().values()
        if issubclass(type(module), ModuleType)
    ]
    # A worker has run the main script with `runpy`, in a namespace that no loaded module owns.
    if multiprocessing.current_process().name != "MainProcess":
        functions = (item for item in gc.get_objects() if type(item) is FunctionType)
        namespaces += {id(item.__globals__): item.__globals__ for item in functions}.values()
    for namespace in namespaces:
        for name, value in namespace.copy().items():
            if id(value) in substitutions_by_id:
                module_name = str(namespace.get("__name__"))
                yield _Binding(module_name, namespace, name, substitutions_by_id[id(value)])


def _rebind_globals(substitutions: list[_Substitution]) -> None:
    for binding in _find_bindings({id(pair.original): pair for pair in substitutions}):
        original, replacement = binding.substitution
        if isinstance(original, type):
            copyreg.pickle(original, _reduce_original_estimator)
            # An existing subclass may call `Base.fit(self, …)`, which needs its real base.
            subclasses: list[type] = original.__subclasses__()
            if any(cls.__module__ == binding.module_name for cls in subclasses):
                continue
        binding.namespace[binding.name] = replacement
        _replaced_bindings.append(binding)


def _restore_globals() -> None:
    """Also restore the libraries' modules that were first imported under the patch.

    In any other such module, the name may have been imported from robustfast itself.
    """
    substitutions = _load_substitutions()
    replaced_keys = {(id(binding.namespace), binding.name) for binding in _replaced_bindings}
    for binding in _find_bindings({id(pair.replacement): pair for pair in substitutions}):
        is_library = binding.module_name.partition(".")[0] in _LIBRARIES
        if is_library or (id(binding.namespace), binding.name) in replaced_keys:
            binding.namespace[binding.name] = binding.substitution.original
    _replaced_bindings.clear()
    for original, _ in substitutions:
        copyreg.dispatch_table.pop(original, None)


def _configure_workers(*, is_patched: bool) -> None:
    """Make new worker processes follow this one. Neither library has a public hook for that."""
    # Each new process unpickles a copy of `_config` before its target.
    config = multiprocessing.current_process()._config  # type: ignore[attr-defined]
    config["robustfast"] = Patch() if is_patched else None
    # joblib replaces its idle workers if their recorded arguments differ from the next call's.
    joblib.executor._executor_args = {}


def _reduce_original_estimator(estimator: Any) -> tuple[Any, ...]:
    """pickle rejects the class of an original estimator while its name refers to another."""
    path = f"{type(estimator).__module__}:{type(estimator).__name__}"
    return _create_original_estimator, (path,), estimator.__getstate__()


def _create_original_estimator(path: str) -> Any:
    """Pickles refer to this function, so it cannot be moved or renamed."""
    module_name = path.partition(":")[0]
    original = next(cls for cls in resolve_name(path).__mro__ if cls.__module__ == module_name)
    return original.__new__(original)
