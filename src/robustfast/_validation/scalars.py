"""Validation of the scalar arguments of functions."""

import math
from numbers import Integral, Real
from typing import Any, Literal


def check_scalar(
    value: Any,
    name: str,
    low: float,
    high: float = math.inf,
    *,
    closed: Literal["left", "right", "neither"] = "left",
    integer: bool = False,
) -> None:
    """Raise ValueError unless `value` is a number in the interval from `low` to `high`.

    `closed` names the end that belongs to the interval. Unlike scikit-learn's function of the
    same name, this one rejects NaN.
    """
    # The exact types come first, since `isinstance` with an abstract class is slow.
    has_valid_type = (
        type(value) is int
        or (type(value) is float and not integer)
        or isinstance(value, Integral if integer else Real)
    )
    if has_valid_type and (
        low < value < high
        or (closed == "left" and value == low)
        or (closed == "right" and value == high)
    ):
        return
    raise ValueError(
        f"{name} must be {'an integer' if integer else 'a number'} with "
        f"{low:g} {'<=' if closed == 'left' else '<'} {name} "
        f"{'<=' if closed == 'right' else '<'} {high:g}, not {value!r}."
    )


def check_unused_options(name: str, options: dict[str, bool]) -> None:
    """Raise ValueError if any of `options`, which exclude the parameter `name`, is set."""
    for option, is_set in options.items():
        if is_set:
            raise ValueError(f"Pass either {name} or {option}, not both.")


def check_choice(value: object, name: str, choices: tuple[str, ...]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, choices))}, not {value!r}.")
