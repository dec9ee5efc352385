"""Tables of predictions: ours written, and anyone's read."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from gleason.datasets import Entry
from gleason.datasets.manifest import as_listed, locate, parse_rows
from gleason.datasets.schemes import parse_label
from gleason.datasets.tables import Record, column_name, parse_number, read_table, write_table
from gleason.errors import TableError
from gleason.evaluation.observations import Observation
from gleason.evaluation.sections import Section, ordinal_section
from gleason.labels import CLASS_SETS, ClassSet
from gleason.scoring import parse_score

_MAX_CLASSES = 20


def write_predictions(path: Path, observations: Sequence[Observation], classes: ClassSet, folder: Path) -> None:
    """A row for each labelled image, named as its manifest in `folder` names it."""
    columns = [f"p_{name}" for name in classes.names]
    rows = (
        {"image": as_listed(each.entry.image, folder)}
        | ({} if each.probabilities is None else dict(zip(columns, each.probabilities.tolist(), strict=True)))
        for each in observations
        if each.entry.label
    )
    write_table(path, rows, ["image", *columns])


def read_predictions(path: Path, entries: Sequence[Entry]) -> tuple[list[Observation], ClassSet]:
    """Match a table's rows to `entries` by the end of the image's path, with or without its suffix."""
    columns = {name for record in read_table(path, ["image"]).values() for name in record}
    fitting = (each for each in CLASS_SETS.values() if {f"p_{name}" for name in each.names} <= columns)
    classes = next(fitting, CLASS_SETS["patterns"])
    by_name: dict[str, set[Path]] = defaultdict(set)
    for entry in entries:
        by_name[entry.image.name].add(entry.image)
        by_name[entry.image.stem].add(entry.image)
    found: dict[Path, Observation] = {}

    def parse(record: Record) -> None:
        named = locate(record.get("image", ""), Path())
        images = list(by_name[named.name])
        if len(images) > 1:
            folders = named.parts[:-1]
            images = [image for image in images if image.absolute().parts[-len(folders) - 1 : -1] == folders]
            if len(images) != 1:
                raise ValueError(f"{named} could be several of the manifest's images; give its path")
        for image in images:
            if image in found:
                raise ValueError(f"{named} is predicted twice")
            found[image] = _observation(Entry(image), record, classes)

    parse_rows(path, ["image"], parse)
    if not found:
        raise TableError(f"no image in {path} is in the manifest")
    absent = Observation(Entry(Path()), failure="it has no prediction")
    return [replace(found.get(entry.image, absent), entry=entry) for entry in entries], classes


def _observation(entry: Entry, record: Record, classes: ClassSet) -> Observation:
    probabilities = None
    if all(f"p_{name}" in record for name in classes.names):
        probabilities = np.array([parse_number(record[f"p_{name}"]) for name in classes.names])
        if not (probabilities.min() >= 0 and abs(probabilities.sum() - 1) < 0.05):
            raise ValueError("the probabilities do not add up to 1")
    elif "label" in record and (allowed := classes.allowed[parse_label(record["label"])]).any():
        probabilities = allowed / allowed.sum()
    score = parse_score(record["score"]) if "score" in record else None
    group = score.grade_group if score else None
    if "grade_group" in record:
        group = _whole_number(record["grade_group"], 6)
    if probabilities is None and group is None:
        return Observation(entry, failure="its row has no score, grade_group, label or probabilities")
    return Observation(entry, probabilities, None if group is None else group > 0, score=score, grade_group=group)


def compare_columns(path: Path, truth: str, predicted: str, resamples: int) -> Section:
    """Agreement between two columns of one table, holding ordered classes from 0 up, or Gleason scores."""
    columns = [column_name(truth), column_name(predicted)]

    def parse(record: Record) -> tuple[int, int, str]:
        cells = [record.get(column, "") for column in columns]
        first, second = (
            _whole_number(cell, _MAX_CLASSES)
            if cell[:1].isdigit() and "+" not in cell
            else parse_score(cell).grade_group
            for cell in cells
        )
        return first, second, record.get("patient", "")

    rows = parse_rows(path, columns, parse)
    pairs = np.array([row[:2] for row in rows])
    patients = [row[2] or f"row {number}" for number, row in enumerate(rows)]
    return ordinal_section(pairs[:, 0], pairs[:, 1], patients, list(map(str, range(pairs.max() + 1))), resamples)


def _whole_number(text: str, limit: int) -> int:
    if (number := parse_number(text)) not in range(limit):
        raise ValueError(f"{text!r} is not a whole number from 0 to {limit - 1}")
    return int(number)
