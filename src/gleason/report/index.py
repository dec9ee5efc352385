"""The page that lists a cohort."""

from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePath

from gleason.report.pages import render
from gleason.report.slide import STATUS_TITLES
from gleason.results.storage import slide_folder

_GROUPS = {"0": "Benign"} | {str(group): f"Grade Group {group}" for group in range(1, 6)}


def row_title(row: Mapping[str, str]) -> str:
    return " · ".join(filter(None, [PurePath(row["image"]).name, row["core"]]))


def row_verdict(row: Mapping[str, str]) -> str:
    return STATUS_TITLES.get(row["status"]) or row["score"] or _GROUPS.get(row["grade_group"], "cancer")


def cohort_index(rows: Sequence[Mapping[str, str]]) -> str:
    """From the rows of `summary.csv`."""
    distribution = Counter(dict.fromkeys(_GROUPS.values(), 0))
    distribution.update(
        STATUS_TITLES.get(row["status"]) or _GROUPS.get(row["grade_group"], "Cancer, no group") for row in rows
    )
    return render(
        "index.html",
        title="Cohort",
        rows=[{**row, "name": row_title(row), "verdict": row_verdict(row)} for row in rows],
        distribution=distribution,
        arrays={slide_folder(row["folder"]): PurePath(row["image"]).name for row in rows if row["core"]},
    )
