"""Manifests: tables with a row per image, and whatever is known about it."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

from gleason.datasets.entry import ANSWER_COLUMNS, GROUP_LEVELS, LABEL_ORIGINS, MEASUREMENTS, Entry, GroupLevel
from gleason.datasets.ids import ManifestRow, with_settled_ids
from gleason.datasets.outlines.schemes import MASK_SCHEMES, class_name, format_class_map, parse_class_map, parse_label
from gleason.datasets.tables.rows import (
    ID_COLUMNS,
    Table,
    TableRow,
    is_placeholder,
    parse_answer,
    parse_number,
    parse_records,
    table_text,
    visible_text,
)
from gleason.errors import TableError, UsageError
from gleason.files import StrPath, Written, write_unless_edited
from gleason.labels import BENIGN
from gleason.scoring.rules import BENIGN_SCORE, SCORES, GradeGroupAlone, Score, Specimen, possible_scores
from gleason.slides import check_mpp

SPLITS = ("train", "validation", "test")
SCORE_COLUMNS = ("score", "primary", "secondary", "grade_group")

_SPECIMENS: dict[str, Specimen] = {name: name for name in get_args(Specimen)}
_SPECIMENS |= {"needle biopsy": "biopsy", "prostatectomy": "resection", "radical prostatectomy": "resection"}
_GROUPS_ALONE = {4: GradeGroupAlone(4, 4), 5: GradeGroupAlone(4, 5)}
_SLIDE_COLUMNS = ("patient", "case", "part", "block", "site", "mpp", "tma_map", "specimen")
_TRUTH_COLUMNS = ("mask", *SCORE_COLUMNS, "part_score", "case_score", *ANSWER_COLUMNS)
"""Those that are also found under headings such as `Patient ID`."""


def read_manifest(path: StrPath, *, must_exist: bool = True) -> list[Entry]:
    """An entry per row. With `must_exist`, a missing image or mask makes its row a bad one."""
    return read_manifests([path], must_exist=must_exist, is_split=False)


def read_manifests(paths: Iterable[StrPath], *, must_exist: bool = True, is_split: bool = True) -> list[Entry]:
    """The entries of all the manifests, which may share patients, cases and parts. To be split, they need patients."""
    rows = [row for path in paths for row in read_rows(Path(path), must_exist=must_exist)]
    uses_cases = any(row.entry.part_score or row.entry.case_score for row in rows)
    entries = with_settled_ids(rows, uses_cases=uses_cases, is_split=is_split)
    for level in GROUP_LEVELS:
        entries = _share_group_scores(entries, level)
    return entries


def read_rows(path: Path, *, must_exist: bool = False, with_truth: bool = True) -> list[ManifestRow]:
    """Each row by itself. Without the truth, the columns that grading does not need are only carried, as text."""

    def parse(record: TableRow) -> Entry:
        entry = _entry(record, path.parent)
        for file in (entry.image, *entry.masks):
            if must_exist and file and not os.path.exists(file):  # noqa: PTH110 - never raises, unlike Path's
                raise ValueError(f"there is no file {file}")
        return entry

    columns = _SLIDE_COLUMNS + _TRUTH_COLUMNS if with_truth else _SLIDE_COLUMNS
    table = Table(path, ["image"])
    records = table.rows(columns, others=with_truth)
    checked = [name for name in ("image", *columns) if with_truth or name != "site"]
    carried = {} if with_truth else table.other_columns(checked)
    open_ids = ID_COLUMNS if Written(path.parent).is_edited(path.name) else frozenset()  # our blanks mean unknown
    rows = []
    for number, entry in parse_records(path, records, parse, checked).items():
        place, blanks = f"row {number} of {path.name}", open_ids.difference(records[number])
        rows.append(ManifestRow(replace(entry, carried=carried.get(number, {})), place, path, blanks))
    return rows


def _share_group_scores(entries: Sequence[Entry], level: GroupLevel) -> list[Entry]:
    """The entries, each with the score that any row gives to its part or case."""
    scores: dict[tuple[str, ...], Score] = {}
    for entry in entries:
        stated = entry.group_score(level)
        if stated and (earlier := scores.setdefault(entry.group_key(level), stated)) != stated:
            raise TableError(f"{_group_name(entry, level)} has two values of {level}_score: {earlier} and {stated}")
    shared = []
    for entry in entries:
        score = scores.get(entry.group_key(level))
        if score == BENIGN_SCORE and _shows_cancer(entry):
            raise TableError(
                f"the {level}_score of {_group_name(entry, level)} is benign, but the row of {entry.image} says cancer"
            )
        shared.append(replace(entry, part_score=score) if level == "part" else replace(entry, case_score=score))
    return shared


def _group_name(entry: Entry, level: GroupLevel) -> str:
    return f"part {entry.part} of case {entry.case}" if level == "part" else f"case {entry.case}"


def _shows_cancer(entry: Entry) -> bool:
    has_cancer_score = any(score and score.primary for score in (entry.score, entry.part_score))
    return has_cancer_score or entry.label not in (None, BENIGN)


def locate(cell: str, folder: Path) -> Path:
    """The file that a table's cell names, which may have been written on Windows."""
    exact, as_seen = (folder / text.replace("\\", "/") for text in (cell, visible_text(cell)))
    return exact if exact == as_seen or os.path.exists(exact) else as_seen  # noqa: PTH110


def _entry(record: TableRow, folder: Path) -> Entry:
    if "image" not in record:
        raise ValueError("the image is empty")
    patient, case, part = (record.get(column, "") for column in ("patient", "case", "part"))
    if "case_score" in record and not (case or patient):
        raise ValueError("a case_score needs a case or a patient")
    if "part_score" in record and not ((case or patient) and part):
        raise ValueError("a part_score needs a part, and a case or a patient")
    mpp = parse_number(record["mpp"]) if "mpp" in record else None
    check_mpp(mpp)
    masks = _by_rater(record, "mask")
    rater_scores = tuple(_score(cell) for cell in _by_rater(record, "score"))
    return Entry(
        image=locate(record["image"], folder),
        masks=tuple(locate(cell, folder) if cell else None for cell in masks),
        mask_scheme=_one_of(record, "mask_scheme", list(MASK_SCHEMES)) or "gleason",
        class_map=parse_class_map(record.get("class_map", "")),
        label=parse_label(record["label"]) if "label" in record else None,
        score=read_score(record) or _consensus(rater_scores),
        patient=patient,
        case=case,
        part=part,
        block=record.get("block", ""),
        site=record.get("site", ""),
        mpp=mpp,
        split=_one_of(record, "split", SPLITS),
        tma_map=locate(record["tma_map"], folder) if "tma_map" in record else None,
        part_score=_score(record.get("part_score")),
        case_score=_score(record.get("case_score")),
        rater_scores=rater_scores,
        label_origin=_one_of(record, "label_origin", LABEL_ORIGINS),
        pattern_4_percent=read_measurement(record, "pattern_4_percent"),
        tumour_length_mm=read_measurement(record, "tumour_length_mm"),
        specimen=_SPECIMENS.get(_one_of(record, "specimen", list(_SPECIMENS))),
        cribriform=parse_answer(record, "cribriform"),
        intraductal=parse_answer(record, "intraductal"),
        intraductal_in_grade=parse_answer(record, "intraductal_in_grade"),
    )


def read_measurement(record: TableRow, column: str) -> float | None:
    if column not in record or is_placeholder(record[column]):
        return None
    if not 0 <= (number := parse_number(record[column].rstrip("% "))) <= (100 if "percent" in column else 1000):
        raise ValueError(f"there is no {column} of {record[column]}")
    return number


def _by_rater(record: TableRow, column: str) -> list[str | None]:
    """The cells of `column_1`, `column_2` and so on, up to the last that is filled."""
    cells = {int(match[1]): record[name] for name in record if (match := re.fullmatch(rf"{column}_?(\d\d?)", name))}
    if column == "mask" and column in record:  # the consensus if it stands beside `mask_1`, or else the first rater's
        cells = {1: record[column]} if 1 in cells else cells | {1: record[column]}
    return [cells.get(rater) for rater in range(min([1, *cells]), max(cells, default=0) + 1)]


def read_score(record: TableRow) -> Score | None:
    """The score that fits every one of `SCORE_COLUMNS` that is filled, or their Grade Group if several scores do."""
    cells = {column: record[column] for column in SCORE_COLUMNS if column in record}
    # A benign slide's patterns and Grade Group are often struck out.
    cells = {column: cell for column, cell in cells.items() if column == "score" or not is_placeholder(cell)}
    if not cells:
        return None
    scores = set.intersection(*(_allowed_by(column, cell) for column, cell in cells.items()))
    stated = " and ".join(f"the {column} {cell!r}" for column, cell in cells.items())
    if not scores:
        raise ValueError(f"{stated} contradict each other")
    group, *others = {score.grade_group for score in scores}
    if others:
        raise ValueError(f"{stated} is ambiguous: give both patterns, as in 3+4 or 4+3")
    return scores.pop() if len(scores) == 1 else _GROUPS_ALONE[group]


def _allowed_by(column: str, cell: str) -> set[Score]:
    number = re.fullmatch(r"(?:pattern|group|gp?)?\s*(\d)(?:[.,]0+)?", cell.lower())
    if column == "score" or not number:
        return possible_scores(cell)
    if scores := {score for score in SCORES if getattr(score, column) == int(number[1])}:
        return scores
    raise ValueError(f"there is no {column} {cell!r}")


def _score(cell: str | None) -> Score | None:
    return read_score({"score": cell}) if cell else None


def _consensus(scores: Sequence[Score | None]) -> Score | None:
    """The median score, whatever the raters' order. Of two middle ones, the higher."""
    given = sorted(filter(None, scores), key=lambda score: (score.grade_group, str(score)))
    return given[len(given) // 2] if given else None


def _one_of(record: TableRow, column: str, choices: Sequence[str]) -> str:
    value = record.get(column, "").lower()
    if value and value not in choices:
        raise ValueError(f"the {column} {value!r} is not one of {', '.join(choices)}")
    return value


def write_manifest(path: Path, entries: Sequence[Entry]) -> None:
    """Write the columns that any entry fills. Files below the manifest's folder get relative paths."""
    if path.suffix.lower() != ".csv":
        raise UsageError(f"a manifest is written as CSV, so {path} must end in .csv")
    folder = path.absolute().parent
    mask_raters = max((len(entry.masks) for entry in entries), default=0)
    rows = [_row(entry, folder, number_masks=mask_raters > 1) for entry in entries]
    filled = list(dict.fromkeys(name for row in rows for name, cell in row.items() if cell))
    for row in rows:
        row |= {name: "NA" for name in ID_COLUMNS if not row[name]}  # once edited, a blank is taken for "as above"
    write_unless_edited(path, table_text(({name: row.get(name) for name in filled} for row in rows), filled))


def _row(entry: Entry, folder: Path, number_masks: bool) -> dict[str, object]:
    def listed(file: Path | None) -> str:
        return as_listed(file.absolute(), folder) if file else ""

    row: dict[str, object] = {"image": listed(entry.image)}
    for rater, mask in enumerate(entry.masks, 1):
        row[f"mask_{rater}" if number_masks else "mask"] = listed(mask)
    row["mask_scheme"] = entry.mask_scheme if entry.has_mask else ""
    row["class_map"] = format_class_map(entry.class_map)
    row["label"] = class_name(entry.label) if entry.label else ""
    for name in ("score", "part_score", "case_score", "label_origin"):
        row[name] = str(getattr(entry, name) or "")
    for rater, score in enumerate(entry.rater_scores, 1):
        row[f"score_{rater}"] = str(score or "")
    row |= {f"reader_{rater}": name for rater, name in enumerate(entry.raters, 1)}
    for name in ("patient", "case", "part", "block", "site", "mpp", "split", "specimen"):
        row[name] = getattr(entry, name)
    row |= {name: {True: "yes", False: "no"}.get(getattr(entry, name)) for name in ANSWER_COLUMNS}
    row |= {name: "" if (value := getattr(entry, name)) is None else str(value) for name in MEASUREMENTS}
    row["tma_map"] = listed(entry.tma_map)
    return row


def as_listed(file: Path, folder: Path) -> str:
    """The reverse of `locate`."""
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()
