"""Tables of predictions: ours written, and anyone's read."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath
from typing import Any, Literal

import numpy as np

from gleason.datasets import Entry
from gleason.datasets.entry import MEASUREMENTS
from gleason.datasets.manifest import SCORE_COLUMNS, as_listed, locate, read_measurement, read_score
from gleason.datasets.outlines.schemes import class_name, parse_label
from gleason.datasets.tables.rows import Table, column_name, parse_number, parse_records, table_text
from gleason.errors import TableError
from gleason.evaluation.observations import CALLS, Observation
from gleason.evaluation.sections import GROUP_NAMES, Section, measure_classes
from gleason.evaluation.summary import Predictor, in_training
from gleason.geometry import Array
from gleason.labels import CLASS_SETS, ClassSet
from gleason.models.bundle import kept_card
from gleason.results.findings import Call
from gleason.results.result import UNEXAMINED_STATUSES
from gleason.slides.formats import names_of

_Kind = Literal["number", "sum", "score"]
_NUMBERS, _SUMS = range(20), (0, 6, 7, 8, 9, 10)
_BENIGN = ("0", "0.0", "0,0", "benign", "negative", "suspicious")
_ANSWER_COLUMNS = ("call", "score", "grade_group", "cancer_probability", "needs_review", *MEASUREMENTS)
_SUMMARY_COLUMNS = ("status", "model", "message", *_ANSWER_COLUMNS, *(f"p_{name}" for name in GROUP_NAMES))
_IN_EVERY_SUMMARY_ROW = {"status", "needs_review", "folder"}
_TRUTH_COLUMNS = ("true_label", "true_score", "true_grade_group", "true_part_score", "true_case_score")
_YES_OR_NO = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def predictions_text(predictor: Predictor, folder: Path) -> str:
    """A CSV with a row for each observation, whose image is named as its manifest in `folder` names it."""
    probability_columns = [f"p_{name}" for name in predictor.classes.names]
    people = ("patient", "case", "part", "site", "label_origin")
    rows = []
    for each in predictor.observations:
        entry = each.entry
        row: dict[str, object] = {
            "image": as_listed(entry.image, folder),
            "model": predictor.name,
            "message": each.failure or each.contradiction,
        }
        if each.probabilities is not None:
            row |= dict(zip(probability_columns, each.probabilities.tolist(), strict=True))
        row |= {name: getattr(each, name) for name in _ANSWER_COLUMNS} | {name: getattr(entry, name) for name in people}
        row["score"] = "suspicious" if each.call == "suspicious" else each.score
        label, group = entry.label and class_name(entry.label), entry.score and entry.score.grade_group
        row |= dict(zip(_TRUTH_COLUMNS, (label, entry.score, group, entry.part_score, entry.case_score), strict=True))
        rows.append(row)
    columns = ["image", *probability_columns, *_ANSWER_COLUMNS, *_TRUTH_COLUMNS, *people, "model", "message"]
    return table_text(rows, columns)


def read_predictions(name: str, path: Path, counted_as: Mapping[Entry, Entry], folder: Path) -> Predictor:
    """For each entry of a manifest in `folder`, the row whose image's path ends most like its own.

    `counted_as` has each row as it is listed, with the entry that stands for it.
    """
    listed, entries = list(counted_as), list(dict.fromkeys(counted_as.values()))
    table = Table(path, ["image"])
    # The other columns of our own summary are its manifest's, and may be the truth.
    is_summary = all(_IN_EVERY_SUMMARY_ROW.issubset(record) for record in table.rows().values())
    read = _SUMMARY_COLUMNS if is_summary else ("label", *_ANSWER_COLUMNS, *SCORE_COLUMNS)
    records = table.rows(read, others=not is_summary)
    columns = {name for record in records.values() for name in record}
    fitting = (each for each in CLASS_SETS.values() if {f"p_{name}" for name in each.names} <= columns)
    classes = next(fitting, CLASS_SETS["patterns"])
    by_ending, listed_names = _by_ending(listed), {entry.image.name for entry in listed}
    rows: dict[Path, list[tuple[int, Observation]]] = defaultdict(list)  # with how many parts of the path agree

    def parse(record: dict[str, str]) -> None:
        named = _plain(locate(record.get("image", ""), Path()))
        # An id without a suffix in the manifest stands for a file of any kind. A file stands only for itself.
        names = [name for name in names_of(named) if name == named.name or name in listed_names]
        endings = ((*named.parts[start:-1], name) for start in range(len(named.parts)) for name in names)
        ending = next((each for each in endings if each in by_ending), ())
        if len(by_ending.get(ending, ())) == 1:
            (image,) = by_ending[ending]
            # Every folder that both state must agree. A file that is there has a folder, even if it is not listed.
            known = max(len(_plain(Path(as_listed(image, folder))).parts), 2 if image.exists() else 1)
            if len(ending) >= min(len(named.parts), known):
                rows[image].append((len(ending), _observation(Entry(image), record, classes)))
        elif ending and len(ending) == len(named.parts):
            raise ValueError(f"{named} could be several of the manifest's images; give its path")

    parse_records(path, records, parse, ["image", *(name for name in read if name != "message")])
    if not rows:
        raise TableError(f"no image in {path} is in the manifest, by its name and its folders")
    found = {image: _closest(path, matches) for image, matches in rows.items()}
    for entry in (entry for entry in listed if entry.image in found):
        found.setdefault(counted_as[entry].image, found[entry.image])
    absent = Observation(failure="it has no prediction")
    observations = [replace(found.get(entry.image, absent), entry=entry) for entry in entries]
    models = {record.get("model", "") for record in records.values()}
    bundles = filter(None, (kept_card(path.parent, model) for model in models))
    bundle = max(bundles, key=lambda each: in_training(entries, each), default=None)
    source = f"the model {bundle.card.name}" if bundle else "a model whose training data could not be checked"
    return Predictor(name, observations, classes, bundle, f"The predictions in {name} go back to {source}.")


def _plain(path: Path) -> Path:
    return Path(*(part for part in Path(os.path.normpath(path)).parts if part != ".."))


def _by_ending(entries: Sequence[Entry]) -> dict[tuple[str, ...], set[Path]]:
    """The images whose path ends in each run of parts, with or without its suffix."""
    images: dict[tuple[str, ...], set[Path]] = defaultdict(set)
    for entry in entries:
        *folders, _ = PurePath(os.path.normpath(entry.image.absolute())).parts
        for start in range(len(folders) + 1):
            for last in names_of(entry.image):
                images[*folders[start:], last].add(entry.image)
    return dict(images)


def _closest(path: Path, matches: Sequence[tuple[int, Observation]]) -> Observation:
    """Of the rows for one image, that whose path agrees furthest. The others are of images of that name elsewhere."""
    furthest = max(parts for parts, _ in matches)
    closest = [observation for parts, observation in matches if parts == furthest]
    # Rows that say the same are no fault: ours do so for an image that its manifest lists twice.
    if len({repr(replace(observation, failure="")) for observation in closest}) > 1:
        raise TableError(f"{path}: {closest[0].entry.image} is predicted twice")
    return closest[0]


def _observation(entry: Entry, record: dict[str, str], classes: ClassSet) -> Observation:
    if record.get("status") in (*UNEXAMINED_STATUSES, "no_tissue"):
        return Observation(entry, failure=record.get("message", record["status"]))
    stated = _stated_probabilities(record, classes)
    probability = None if stated is None else 1 - float(stated[0])
    if "cancer_probability" in record:
        probability = parse_number(record["cancer_probability"])
        if not 0 <= probability <= 1:
            raise ValueError(f"the cancer_probability {probability:g} does not lie between 0 and 1")
    is_suspicious = "suspicious" in (record.get("score", "").lower(), record.get("call", "").lower())
    score = None if is_suspicious else read_score(record)
    group = score.grade_group if score else None
    if not record.keys() & {"score", "primary"}:  # a predictor of Grade Groups says nothing of patterns
        score = None
    if group is None and not is_suspicious and stated is not None and classes.name == "grade-groups":
        group = 0 if stated[0] >= 0.5 else 1 + int(stated[1:].argmax())
    probabilities = stated
    if stated is None and "label" in record and (allowed := classes.allowed[parse_label(record["label"])]).any():
        probabilities = allowed / allowed.sum()
    call = "suspicious" if is_suspicious else _call(record, group)
    amounts: dict[str, Any] = {name: read_measurement(record, name) for name in MEASUREMENTS if name in record}
    if probabilities is None and call is None and not amounts:
        cause = "its row has no score, grade_group, label or probabilities"
        return Observation(entry, failure=record.get("message", cause))
    needs_review = _YES_OR_NO.get(record.get("needs_review", "").lower())
    has_three_calls = is_suspicious or "call" in record
    observation = Observation(entry, probabilities, call, probability, score, group, needs_review, has_three_calls)
    return replace(observation, **amounts)


def _stated_probabilities(record: dict[str, str], classes: ClassSet) -> Array | None:
    if not all(f"p_{name}" in record for name in classes.names):
        return None
    probabilities = np.array([parse_number(record[f"p_{name}"]) for name in classes.names])
    if not (probabilities.min() >= 0 and abs(probabilities.sum() - 1) < 0.05):
        raise ValueError("the probabilities do not add up to 1")
    return probabilities


def _call(record: dict[str, str], group: int | None) -> Call | None:
    if "call" in record:
        if (call := record["call"].lower()) not in CALLS:
            raise ValueError(f"the call {record['call']!r} is not one of {', '.join(CALLS)}")
        return call
    if group is not None:
        return "cancer" if group else "benign"
    if "cancer_probability" in record:
        return "cancer" if parse_number(record["cancer_probability"]) > 0.5 else "benign"
    return None


def compare_columns(path: Path, truth: str, predicted: str) -> Section:
    """Agreement between two columns of one table, holding ordered classes from 0 up, Gleason sums or scores."""
    columns = [column_name(truth), column_name(predicted)]
    records = Table(path, columns).rows(["patient"])
    kinds = [_kind_of([record.get(column, "0") for record in records.values()]) for column in columns]

    def parse(record: dict[str, str]) -> tuple[int, int, str]:
        cells = (record.get(column, "") for column in columns)
        # Numbers are classes only beside their own kind: 7 beside 3+4, or beside Grade Group 2, needs its group.
        first, second = map(_rank if kinds[0] == kinds[1] != "score" else _grade_group, cells, kinds)
        return first, second, record.get("patient", "")

    rows = parse_records(path, records, parse, [*columns, "patient"]).values()
    pairs = np.array([row[:2] for row in rows])
    patients = [row[2] or f"row {number}" for number, row in enumerate(rows)]
    classes = _SUMS if kinds == ["sum", "sum"] else range(pairs.max() + 1)
    return measure_classes(pairs[:, 0], pairs[:, 1], patients, list(map(str, classes))).section()


def _kind_of(cells: Sequence[str]) -> _Kind:
    """A few stray values do not change a column's kind, so that they are named as errors."""
    stated = [cell for cell in cells if cell.lower() not in _BENIGN]
    if not all(re.fullmatch(r"\d+([.,]\d+)?", cell) for cell in stated):
        return "score"
    numbers = list(map(parse_number, stated))
    return "sum" if numbers and np.median(numbers) >= 6 and np.quantile(numbers, 0.9) <= 10 else "number"


def _rank(cell: str, kind: _Kind) -> int:
    """Benign is one step from a sum of 6. As six steps, it would flatter the kappa of whoever tells it from cancer."""
    number, classes = 0 if cell.lower() in _BENIGN else parse_number(cell), _SUMS if kind == "sum" else _NUMBERS
    if number not in classes:
        raise ValueError(f"{cell!r} is not a {'Gleason sum' if kind == 'sum' else 'whole number from 0 to 19'}")
    return classes.index(int(number))


def _grade_group(cell: str, kind: _Kind) -> int:
    """Of a score, a sum or a Grade Group."""
    column = "grade_group" if kind != "sum" and re.fullmatch(r"[0-5]([.,]0+)?", cell) else "score"
    score = None if cell.lower() == "suspicious" else read_score({column: cell})
    return score.grade_group if score else 0
