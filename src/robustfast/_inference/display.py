"""The table of a `Summary` as text and as HTML, and its plot."""

from html import escape
from typing import Any

import numpy as np
lazy import matplotlib.pyplot as plt

_MIN_PRINTED_PVALUE = 1e-16
_MAX_PANELS_PER_ROW = 3
_PANEL_SIZE = 3.4, 2.6  # In inches.
_ROW_HEIGHT, _MARGIN_HEIGHT, _FIGURE_WIDTH = 0.3, 1.2, 6
_BAND_OPACITY = 0.2


def _format_columns(table: Any) -> dict[str, list[str]]:
    tail_percent = 50 * (1 - table.level)
    columns = {"": list(map(str, table.names)) * (table.coef.size // len(table.names))}
    if table.quantiles is not None:
        columns["quantile"] = [f"{q:g}" for q in np.repeat(table.quantiles, len(table.names))]
    return columns | {
        "coef": [f"{value:.6g}" for value in table.coef.flat],
        "stderr": [f"{value:.3g}" for value in table.stderr.flat],
        "p-value": [
            f"<{_MIN_PRINTED_PVALUE:g}" if value <= _MIN_PRINTED_PVALUE else f"{value:.2g}"
            for value in table.pvalue.flat
        ],
        f"{tail_percent:g}%": [f"{value:.6g}" for value in table.low.flat],
        f"{100 - tail_percent:g}%": [f"{value:.6g}" for value in table.high.flat],
    }


def _format_notes(table: Any) -> list[str]:
    notes = {
        "Not identified, since the columns are linearly dependent": np.isnan(table.stderr),
        "Unbounded, since too few rows or clusters determine them": np.isinf(table.stderr),
    }
    names = np.array(table.names, dtype=object)
    return [
        f"{text}: {', '.join(map(str, names[np.atleast_2d(mask).any(axis=0)]))}."
        for text, mask in notes.items()
        if mask.any()
    ]


def format_text(table: Any) -> str:
    padded_columns = []
    for heading, values in _format_columns(table).items():
        cells = [heading, *values]
        alignment, width = ">" if heading else "<", max(map(len, cells))
        padded_columns.append([f"{cell:{alignment}{width}}" for cell in cells])
    lines = map("  ".join, zip(*padded_columns, strict=True))
    return "\n".join([table.title, *lines, *_format_notes(table)])


def format_html(table: Any) -> str:
    def format_cells(tag: str, cells: Any) -> str:
        return "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells)

    columns = _format_columns(table)
    rows = "".join(
        f"<tr>{format_cells('th', [name])}{format_cells('td', cells)}</tr>"
        for name, *cells in zip(*columns.values(), strict=True)
    )
    # The classes keep MathJax from typesetting the text between two dollar signs.
    return (
        '<div class="tex2jax_ignore mathjax_ignore"><table>'
        f"{format_cells('caption', [table.title])}<thead><tr>{format_cells('th', columns)}</tr>"
        f"</thead><tbody>{rows}</tbody></table>{format_cells('p', _format_notes(table))}</div>"
    )


def plot_intervals(table: Any, ax: Any) -> Any:
    """Draw one row for each coefficient. An unbounded interval is a dotted line across the axes."""
    count = len(table.names)
    if ax is None:
        size = _FIGURE_WIDTH, _MARGIN_HEIGHT + _ROW_HEIGHT * count
        ax = plt.subplots(figsize=size, layout="constrained")[1]
    coef, low, high, stderr = map(np.ravel, (table.coef, table.low, table.high, table.stderr))
    rows, is_bounded, is_known = np.arange(count), np.isfinite(stderr), ~np.isnan(stderr)
    ax.axvline(0, color="0.6", linewidth=0.8)
    color = ax.plot(coef[is_known], rows[is_known], "o")[0].get_color()
    ax.hlines(rows[is_bounded], low[is_bounded], high[is_bounded], color=color)
    for row in rows[np.isinf(stderr)]:
        ax.axhline(row, color=color, linestyle=":")
    labels = [
        name if is_shown else f"{name} (not identified)"
        for name, is_shown in zip(table.names, is_known, strict=True)
    ]
    ax.set_yticks(rows, labels, parse_math=False)
    ax.set(ylim=(count - 0.5, -0.5), xlabel=f"Coefficient, with a {100 * table.level:g}% interval")
    return ax


def plot_quantile_bands(table: Any, axes: Any) -> Any:
    """Draw one panel for each coefficient, over the quantiles."""
    count, order = len(table.names), np.argsort(table.quantiles)
    if axes is None:
        column_count = min(count, _MAX_PANELS_PER_ROW)
        row_count = -(-count // column_count)
        size = _PANEL_SIZE[0] * column_count, _PANEL_SIZE[1] * row_count
        figure = plt.figure(figsize=size, layout="constrained")
        figure.suptitle(f"Coefficients, with {100 * table.level:g}% intervals")
        axes = [figure.add_subplot(row_count, column_count, 1 + j) for j in range(count)]
    if len(axes := np.ravel(axes)) < count:
        raise ValueError(f"ax needs one Axes for each of {count} coefficients; got {len(axes)}.")
    quantiles = table.quantiles[order]
    for j, (name, ax) in enumerate(zip(table.names, axes, strict=False)):
        is_known = not np.isnan(table.stderr[:, j]).all()
        color = ax.plot(quantiles, table.coef[order, j], "o-", markersize=3)[0].get_color()
        low, high = table.low[order, j], table.high[order, j]
        ax.fill_between(quantiles, low, high, color=color, alpha=_BAND_OPACITY, linewidth=0)
        for quantile in quantiles[np.isinf(low)]:
            ax.axvline(quantile, color=color, linestyle=":")
        ax.set_title(name if is_known else f"{name} (not identified)", parse_math=False)
        ax.set_xlabel("Quantile")
    return axes[:count]
