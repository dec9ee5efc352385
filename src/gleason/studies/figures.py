"""Line charts for study reports."""

import io
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.figure import Figure

from gleason.studies.trials import TrialResult

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe and Ito
_DASHES = ("-", "--", ":")
_CURVES = {
    "train_accuracy": "Training accuracy",
    "validation_accuracy": "Validation accuracy",
    "train_loss": "Training loss",
    "validation_loss": "Validation loss",
}

Line = tuple[Sequence[float], Sequence[float]]


def line_chart(lines: Mapping[str, Line], x_label: str, y_label: str) -> bytes:
    figure = Figure(figsize=(5, 3.4 + 0.1 * len(lines)), dpi=130, layout="constrained")
    axes = figure.subplots()
    for index, (name, (xs, ys)) in enumerate(lines.items()):
        dash, colour = divmod(index, len(_COLOURS))
        marker = "o" if len(xs) <= 10 else ""
        axes.plot(xs, ys, _DASHES[dash % len(_DASHES)], color=_COLOURS[colour], label=name, marker=marker, ms=3)
    axes.set(xlabel=x_label, ylabel=y_label)
    axes.spines[["top", "right"]].set_visible(False)
    axes.locator_params("x", integer=x_label == "Epoch")
    axes.grid(alpha=0.25)
    figure.legend(loc="outside lower center", ncols=2, frameon=False, fontsize=7)
    picture = io.BytesIO()
    figure.savefig(picture, format="png")
    return picture.getvalue()


def curve_charts(groups: Mapping[str, Sequence[TrialResult]], measure: str) -> dict[str, bytes]:
    """Training and validation curves of `accuracy` or `loss`, each the mean of a group's runs."""
    charts = {}
    for key in (f"train_{measure}", f"validation_{measure}"):
        means = {
            name: np.mean([[epoch[key] for epoch in run.curves] for run in runs], axis=0).tolist()
            for name, runs in groups.items()
        }
        lines = {name: (range(1, len(values) + 1), values) for name, values in means.items()}
        charts[_CURVES[key]] = line_chart(lines, "Epoch", measure.capitalize())
    return charts
