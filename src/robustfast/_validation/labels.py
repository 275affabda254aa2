"""Validation of group labels."""

from typing import Any

import numpy as np

from robustfast._typing import Data, Indices
from robustfast._validation.arrays import raise_if_masked
from robustfast._validation.containers import has_nulls


def encode_labels(groups: Data, row_count: int) -> tuple[list[Any], Indices]:
    """Return the sorted distinct labels, and the index of each row's label in that list."""
    raise_if_masked(groups=groups)
    # NumPy would turn a mixed list into strings or floats.
    labels = np.asarray(groups, dtype=object if isinstance(groups, list | tuple) else None)
    if labels.shape not in ((row_count,), (row_count, 1)):
        raise ValueError(
            f"groups has shape {labels.shape}, but needs one label for each of {row_count} rows."
        )
    try:
        unique_labels, codes = np.unique(labels.ravel(), return_inverse=True)
    except TypeError as error:
        raise ValueError("groups has missing labels, or labels of several types.") from error
    if (unique_labels != unique_labels).any() or has_nulls(groups):
        raise ValueError("groups has missing labels.")
    is_time = unique_labels.dtype.kind in "mM"
    return list(unique_labels) if is_time else unique_labels.tolist(), codes


def sort_by_label(labels: Indices) -> tuple[Indices, Indices]:
    """Return the stable order of integer `labels`, and the end of each label's run in it."""
    # A stable sort of 16-bit integers is a radix sort.
    is_small = labels.min() >= 0 and labels.max() <= np.iinfo(np.uint16).max
    order = np.argsort(labels.astype(np.uint16) if is_small else labels, kind="stable")
    labels = labels[order]
    return order, np.append(np.flatnonzero(labels[1:] != labels[:-1]) + 1, len(labels))


def split_by_label(groups: Data, row_count: int) -> tuple[Any, Indices, Indices]:
    """Return an array of the sorted distinct labels, and the result of `sort_by_label`."""
    order, stops = sort_by_label(convert_to_integer_labels(groups, row_count))
    labels = np.asarray(groups, object if isinstance(groups, list | tuple) else None).ravel()
    return labels[order[stops - 1]], order, stops


def convert_to_integer_labels(groups: Data, row_count: int) -> Indices:
    """Return integers that are equal where the labels are. Integer labels need no sort."""
    if type(groups) is np.ndarray and groups.dtype.kind in "iub" and groups.shape == (row_count,):
        return groups
    return encode_labels(groups, row_count)[1]
