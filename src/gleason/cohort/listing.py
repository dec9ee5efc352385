"""From a slide's folder and its reviews to its rows, and a cache of these for a whole cohort."""

import os
import zipfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import ValidationError

from gleason.cohort.cache import read_cache, write_cache
from gleason.errors import GleasonError
from gleason.files import READY, as_text, checksum, finish_replacing, names_in
from gleason.records import Record
from gleason.results import ModelInfo, Result, Reviews, Row, Settings
from gleason.results.review_files import read_reviews, review_files, review_path
from gleason.results.slide_record import Position, SlideRecord
from gleason.results.storage import FAILED, MAP_FILES, MAPS, RECORD, REPORT, RESULT, load_record, read_result

_CACHE = "rows.jsonl"
_NO_MODEL = ModelInfo()


class Listing(Record):
    """What the tables and a rerun need to know of one slide."""

    name: str
    record: SlideRecord
    rows: list[Row]
    is_whole: bool
    """Whether it has a result, none of which failed, with all its files."""
    has_failure: bool
    has_reviews: bool
    stamp: str
    """Of the files that this was read from. Empty if one was faulty or changing, so that they are read again."""


def read_listing(out: Path, name: str, *, is_reviewed: bool = True) -> Listing:
    """The listing of the slide in `out / name`. Raises GleasonError only if its record cannot be read."""
    with suppress(OSError):
        finish_replacing(out / name)
    before = _file_marks(f"{out}/{name}/{RECORD}")
    record = load_record(out / name)
    files = review_files(out, name) if is_reviewed else []
    stamp = folder_stamp(out, name, record, files)
    result_stamp = checksum(repr(before))[:16]

    failure = _failure(out / name) if record.has_result else ""
    copies = [copy.image for copy in record.copies]
    rows, unused_files, is_faulty = [], set(files), False
    for folder, position in result_folders(name, record).items():
        if not (out / folder).is_dir():  # deleting a result's folder is how to take it off the tables
            continue
        path = review_path(out, name, position, files)
        unused_files.discard(path)
        result, result_fault = result_or_stand_in(out, folder, record)
        reviews, review_fault = reviews_or_none(out, path, record)
        flags = [flag for flag in (result_fault, review_fault, failure) if flag]
        row = Row.of(result, folder, reviews, flags, result_stamp)
        awaited_by = [] if position else record.mapped_patients
        rows.append(row.model_copy(update={"copies": copies, "awaited_by": awaited_by}))
        is_faulty |= bool(result_fault or review_fault)
    if strays := [flag for path in sorted(unused_files) if (flag := _stray_review(out, path, record))]:
        rows = [row.model_copy(update={"flags": [*row.flags, *strays]}) for row in rows]

    has_all_rows = record.has_result and len(rows) == len(result_folders(name, record))
    is_whole = has_all_rows and all(_is_whole(out, row) for row in rows) and (out / name / REPORT).exists()
    is_changing = (out / name / READY).exists() or before != _file_marks(f"{out}/{name}/{RECORD}")
    return Listing(
        name=name,
        record=record,
        rows=rows,
        is_whole=is_whole,
        has_failure=bool(failure),
        has_reviews=bool(files),
        stamp="" if is_faulty or is_changing else stamp,
    )


def result_folders(name: str, record: SlideRecord) -> dict[str, Position | None]:
    """The folders of the results that stand for a slide in the tables, each with its position if it is a core."""
    if record.is_superseded:
        return {}
    if not record.has_result:
        return {f"{name}/{FAILED}": None}
    if record.positions:
        return {f"{name}/{position.name}": position for position in record.positions}
    return {name: None}


def folder_stamp(out: Path, name: str, record: SlideRecord, reviews: Iterable[Path]) -> str:
    """A text that changes with any file that a slide's listing is read from."""
    marks: list[object] = [_file_marks(f"{out}/{name}/{RECORD}"), *((path.name, _file_marks(path)) for path in reviews)]
    for folder in dict.fromkeys([name, *result_folders(name, record)]):
        with suppress(OSError):
            names = [each for each in names_in(f"{out}/{folder}") if each == READY or not each.startswith(".")]
            marks += [folder, names, *(_file_marks(f"{out}/{folder}/{file}") for file in (RESULT, MAPS))]
    return checksum(repr(marks))[:16]


def _file_marks(path: str | Path) -> tuple[int, int, int] | None:
    """Paths are strings here, which halves the time for ten thousand slides."""
    try:
        stat = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ino


def result_or_stand_in(out: Path, folder: str, record: SlideRecord) -> tuple[Result, str]:
    """A stored result without its maps, or else a failed one and the fault, so that the slide stays in its case."""
    try:
        return record.identify(read_result(out / folder)), ""
    except GleasonError as error:
        position = record.position(folder.partition("/")[2])
        stand_in = Result.blank(record.image, "failed", model=_NO_MODEL, settings=Settings())
        if position:
            place = {"core": position.name, "core_circle": position.circle, "settings": Settings(specimen="tma")}
            stand_in = stand_in.model_copy(update=place)
        return record.identify(stand_in), f"Grade it again: {_fault(out, error)}."


def reviews_or_none(out: Path, path: Path, record: SlideRecord) -> tuple[Reviews, str]:
    """The reviews in a file, or else no reviews and the fault."""
    try:
        reviews = read_reviews(path)
    except GleasonError as error:
        return Reviews(), f"Its review is left out: {_fault(out, error)}."
    if reviews.content and record.content and reviews.content != record.content:
        return Reviews(), f"Its review is left out: {path.relative_to(out).as_posix()} is of another slide."
    return reviews, ""


def _fault(out: Path, error: GleasonError) -> str:
    return as_text(str(error).replace(f"{out}{os.sep}", ""))


def _failure(top: Path) -> str:
    if not (top / FAILED / RESULT).exists():
        return ""
    cause = ""
    with suppress(GleasonError):
        cause = read_result(top / FAILED).message
    return f"Grading it again failed, so its earlier result stands. {cause}".rstrip()


def _stray_review(out: Path, path: Path, record: SlideRecord) -> str:
    """A flag for a review whose tissue is no longer a result of its own, as when an array's cores are found anew."""
    reviews, fault = reviews_or_none(out, path, record)
    is_dropped = any(review_path(out, path.parent.name, each, [path]) == path for each in record.positions)
    if not reviews.confirmed or is_dropped:
        return fault
    score, name = reviews.confirmed.final_score or "no score", path.relative_to(out).as_posix()
    return f"A confirmed review of this slide ({score}, in {name}) fits none of its present results."


def _is_whole(out: Path, row: Row) -> bool:
    names = set(names_in(out / row.folder))
    if row.status == "graded":  # maps that were cut short have lost the zip's index, which comes last
        return {REPORT, *MAP_FILES} <= names and zipfile.is_zipfile(out / row.folder / MAPS)
    return row.status != "failed" and REPORT in names


def cached_listings(out: Path) -> dict[str, Listing]:
    """The listings that were last cached, to be checked by their stamps."""
    try:
        listings = map(Listing.model_validate_json, read_cache(out, _CACHE).splitlines())
        return {listing.name: listing for listing in listings}
    except ValidationError:
        return {}


def cache_listings(out: Path, listings: Iterable[Listing]) -> None:
    write_cache(out, _CACHE, b"\n".join(each.model_dump_json(exclude_defaults=True).encode() for each in listings))
