"""Curves, calibration and Bland-Altman plots, and confusion matrices as SVG, which a journal can scale."""

from collections.abc import Mapping, Sequence
from html import escape
from itertools import count, cycle, groupby

import numpy as np

from gleason.evaluation.intervals import bootstrap
from gleason.evaluation.metrics import FALSE_POSITIVE_RATES, RESAMPLES, Ranking
from gleason.geometry import Array

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")  # Okabe and Ito's
_PENS = [f'stroke="{colour}" stroke-dasharray="{dash}"' for dash in ("none", "7 3", "2 3") for colour in _COLOURS]
_INK, _GRID = "#1c2330", "#dde1e8"
_LEFT, _TOP, _SIDE, _LINE = 62, 36, 300, 18
_CELL_WIDTH, _CELL_HEIGHT, _ROW_TITLES = 62, 40, 125
_CALIBRATION_BINS = 5
_LEGEND_LETTERS = 34
_DIAGONAL = f'<path d="M{_LEFT} {_TOP + _SIDE}l{_SIDE} -{_SIDE}" stroke="#888" stroke-dasharray="4 4"/>'


def roc_chart(title: str, curves: Mapping[str, tuple[Ranking, Sequence[str]]]) -> str:
    """A curve for each predictor, by its name, in a 95% band from resampling the patients that come with it."""
    shapes, legend = [_DIAGONAL], []
    for (name, (ranking, patients)), colour, pen in zip(curves.items(), cycle(_COLOURS), cycle(_PENS)):
        band = bootstrap(ranking.sensitivities, patients, RESAMPLES).values()
        lows, highs = np.array([(each.value,) * 2 if each.low is None else (each.low, each.high) for each in band]).T
        outline = _points(np.r_[FALSE_POSITIVE_RATES, FALSE_POSITIVE_RATES[::-1]], np.r_[lows, highs[::-1]])
        shapes.append(f'<polygon points="{outline}" fill="{colour}" fill-opacity="0.15"/>')
        negatives, positives = ranking.curve()
        shapes.append(_polyline(negatives / negatives[-1], positives / positives[-1], pen))
        legend.append([f"{_shortened(name)}: AUC {ranking.auc():.3f}"])
    return _square(title, "1 − specificity", "Sensitivity", shapes, legend)


def calibration_chart(title: str, curves: Mapping[str, tuple[Ranking, Sequence[str]]]) -> str:
    """For each predictor, the share with cancer in each fifth of the range of probabilities."""
    shapes, legend = [_DIAGONAL], []
    for (name, (ranking, _)), colour, pen in zip(curves.items(), cycle(_COLOURS), cycle(_PENS)):
        bins = (ranking.scores * _CALIBRATION_BINS).astype(int).clip(0, _CALIBRATION_BINS - 1)
        filled, counts = np.unique(bins, return_counts=True)
        predicted, observed = (np.bincount(bins, each)[filled] / counts for each in (ranking.scores, ranking.positive))
        shapes += [_polyline(predicted, observed, pen), _dots(predicted, observed, colour)]
        legend.append([_shortened(name), f"n = {', '.join(map(str, counts))}, from left to right"])
    return _square(title, "Mean predicted probability of cancer", "Share that is cancer", shapes, legend)


def bland_altman_chart(title: str, name: str, pairs: Array, lines: Sequence[float]) -> str:
    """`pairs` are rows of true and predicted values. `lines` are the mean difference and the limits of agreement."""
    means, errors = pairs.mean(axis=0), pairs[1] - pairs[0]
    right, top = _axis_end(means.max()), _axis_end(np.abs([*errors, *lines]).max())
    shapes = [_dots(means / right, (1 + errors / top) / 2, _COLOURS[0])]
    shapes += [_polyline(np.arange(2), np.full(2, (1 + line / top) / 2), _PENS[0]) for line in lines]
    legend = [[_shortened(name), f"Mean difference and limits: {', '.join(f'{line:z.1f}' for line in lines)}"]]
    return _square(title, "Mean of the two", "Prediction less truth", shapes, legend, (0, right), (-top, top))


def line_chart(title: str, x_title: str, y_title: str, xs: Array, lines: Mapping[str, Array]) -> str:
    """The values at `xs` of each line, by its name. Both axes start at 0."""
    right, top, shapes = _axis_end(xs.max()), _axis_end(np.max([*lines.values()])), []
    for ys, colour, pen in zip(lines.values(), cycle(_COLOURS), cycle(_PENS)):
        shapes.append(_polyline(xs / right, ys / top, pen) if len(xs) > 1 else _dots(xs / right, ys / top, colour))
    return _square(title, x_title, y_title, shapes, [[_shortened(name)] for name in lines], (0, right), (0, top))


def confusion_chart(title: str, names: Sequence[str], matrix: Array, digits: int = 0) -> str:
    """`names` are of the rows, and as far as they go of the columns. Shades show each cell's share of its row."""
    rows, columns = matrix.shape
    cell_width = max(_CELL_WIDTH, 200 // columns)
    right, bottom = _ROW_TITLES + columns * cell_width, _TOP + rows * _CELL_HEIGHT
    shapes = []
    for (row, column), number in np.ndenumerate(matrix):
        x, y = _ROW_TITLES + column * cell_width, _TOP + row * _CELL_HEIGHT
        share = number / (matrix[row].sum() or 1)
        shapes.append(
            f'<rect x="{x}" y="{y}" width="{cell_width}" height="{_CELL_HEIGHT}" fill="{_COLOURS[0]}" '
            f'fill-opacity="{share:.2f}" stroke="{_GRID}"/>'
        )
        colour = "#fff" if share > 0.65 else _INK
        shapes.append(_text(x + cell_width / 2, y + _CELL_HEIGHT / 2 + 4, f"{number:,.{digits}f}", colour=colour))
    for row, name in enumerate(names[:rows]):
        shapes.append(_text(_ROW_TITLES - 6, _TOP + (row + 0.5) * _CELL_HEIGHT + 4, name, anchor="end"))
    for column, name in enumerate(names[:columns]):
        for line, words in enumerate(name.split(" ", 1)):
            shapes.append(_text(_ROW_TITLES + (column + 0.5) * cell_width, bottom + 16 + 14 * line, words))
    shapes.append(_text((_ROW_TITLES + right) / 2, bottom + 50, "Predicted", bold=True))
    shapes.append(_text(14, (_TOP + bottom) / 2, "Truth", bold=True, upright=True))
    return _svg(title, max(right + 14, 8 * len(title)), bottom + 62, shapes)


def _axis_end(largest: float) -> float:
    """A round number that is at least `largest`."""
    return next(end for power in count(-1) for step in (1, 2, 5) if (end := step * 10.0**power) >= largest)


def _square(
    title: str,
    x_title: str,
    y_title: str,
    shapes: list[str],
    legend: Sequence[Sequence[str]],
    x_range: tuple[float, float] = (0, 1),
    y_range: tuple[float, float] = (0, 1),
) -> str:
    """A chart with some lines of legend for each colour."""
    right, bottom = _LEFT + _SIDE, _TOP + _SIDE
    frame = []
    for tick, x_value, y_value in np.linspace((0, x_range[0], y_range[0]), (1, x_range[1], y_range[1]), 5):
        x, y = _LEFT + tick * _SIDE, bottom - tick * _SIDE
        frame.append(f'<path d="M{x:.0f} {_TOP}V{bottom}M{_LEFT} {y:.0f}H{right}" stroke="{_GRID}"/>')
        frame += [_text(x, bottom + 18, f"{x_value:g}"), _text(_LEFT - 8, y + 4, f"{y_value:g}", anchor="end")]
    frame.append(_text(_LEFT + _SIDE / 2, bottom + 38, x_title, bold=True))
    frame.append(_text(18, _TOP + _SIDE / 2, y_title, bold=True, upright=True))
    y = bottom + 44
    for lines, pen in zip(legend, cycle(_PENS)):
        frame.append(f'<path d="M{_LEFT} {y + _LINE - 4}h18" {pen} stroke-width="3"/>')
        for words in lines:
            y += _LINE
            frame.append(_text(_LEFT + 24, y, words, anchor="start"))
    return _svg(title, right + 48, y + 12, frame + shapes)


def _points(xs: Array, ys: Array) -> str:
    """From shares of the two axes to places on the page."""
    places = (f"{_LEFT + x * _SIDE:.1f},{_TOP + (1 - y) * _SIDE:.1f}" for x, y in zip(xs, ys, strict=True))
    return " ".join(place for place, _ in groupby(places))


def _dots(xs: Array, ys: Array, colour: str) -> str:
    places = (place.split(",") for place in _points(xs, ys).split())
    return "".join(f'<circle cx="{x}" cy="{y}" r="3.5" fill="{colour}" fill-opacity="0.7"/>' for x, y in places)


def _polyline(xs: Array, ys: Array, pen: str) -> str:
    return f'<polyline points="{_points(xs, ys)}" fill="none" {pen} stroke-width="2"/>'


def _text(
    x: float,
    y: float,
    words: str,
    *,
    anchor: str = "middle",
    size: int = 12,
    colour: str = _INK,
    bold: bool = False,
    upright: bool = False,
) -> str:
    style = f'text-anchor="{anchor}" font-size="{size}" fill="{colour}" font-weight="{"bold" if bold else "normal"}"'
    turn = f' transform="rotate(-90 {x:.1f} {y:.1f})"' if upright else ""
    return f'<text x="{x:.1f}" y="{y:.1f}" {style}{turn}>{escape(words)}</text>'


def _shortened(name: str) -> str:
    printable = "".join(letter if letter.isprintable() else "?" for letter in name)
    return printable if len(printable) <= _LEGEND_LETTERS else f"…{printable[1 - _LEGEND_LETTERS :]}"


def _svg(title: str, width: int, height: int, shapes: Sequence[str]) -> str:
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" '
            f'viewBox="0 0 {width} {height}" font-family="Helvetica, Arial, sans-serif">',
            f"<title>{escape(title)}</title>",
            f'<rect width="{width}" height="{height}" fill="#fff"/>',
            _text(width / 2, 20, title, size=13, bold=True),
            *shapes,
            "</svg>\n",
        ]
    )
