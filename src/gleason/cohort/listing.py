"""From a slide's folder and its reviews to its rows, with a flag on whatever is odd; and a cache of these."""

import gzip
import os
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from pydantic_core import from_json, to_json

from gleason.cohort.reviews import review_files, review_path, reviews_or_none
from gleason.cohort.storage import is_stored, load_record, read_result, result_or_stand_in
from gleason.errors import GleasonError
from gleason.files import READY, atomic, checksum, file_marks, names_in
from gleason.records import Record
from gleason.results import Row
from gleason.results.folder import FAILED, HIDDEN, MAP_FILES, MAPS, RECORD, REPORT, RESULT
from gleason.results.slide_record import PartKey, SlideRecord
from gleason.version import __version__

_CACHE = f"cache-{__version__}"


class Listing(Record):
    """One slide's record and rows. The rows are `without_shapes`."""

    name: str
    record: SlideRecord
    rows: list[Row]
    is_whole: bool
    """Whether it has a result, none of which failed, with all its files."""
    stamp: str
    """Of the files that this was read from. Empty if one was faulty or changing, so that they are read again."""


def read_listing(out: Path, name: str, known: Listing | None = None, *, is_reviewed: bool = True) -> Listing:
    """That of the slide in `out / name`: `known`, if nothing has changed. Raises GleasonError if it has no record."""
    files = review_files(out, name) if is_reviewed else []
    if known and known.stamp == _folder_stamp(out, name, known.record, files):
        return known
    before = file_marks(f"{out}/{name}/{RECORD}")
    record = load_record(out / name)
    stamp, folders = _folder_stamp(out, name, record, files), record.result_folders(name)
    is_changing = (out / name / READY).exists()

    failure = _failure(out / name) if record.has_result else ""
    paths = {folder: review_path(out, name, record.position(folder.partition("/")[2]), files) for folder in folders}
    strays = [_stray_review(out, path, record) for path in sorted(set(files).difference(paths.values()))]
    replaces_in = [] if record.parts else record.replaces_in
    rows, is_faulty = [], False
    for folder, path in paths.items():
        if not is_changing and not (out / folder).is_dir():  # deleting it is how to take a result off the tables
            continue
        result, result_fault = result_or_stand_in(out, folder, record)
        reviews, review_fault = reviews_or_none(out, path, record)
        flags = [flag for flag in (result_fault, review_fault, failure, *strays) if flag]
        flags += map(_replacing_flag, replaces_in)
        row = Row.of(result, folder, reviews, flags).without_shapes()
        awaited_by = [] if result.core else record.mapped_patients
        place = {"copies": record.copies, "carried": record.carried, "awaited_by": awaited_by}
        place["replaces_in"] = replaces_in
        rows.append(row.model_copy(update=place | {"stamp": checksum(f"{before} {row.model_dump_json()}")[:16]}))
        is_faulty |= bool(result_fault or review_fault)

    if rows and not record.specimen:
        record = record.model_copy(update={"specimen": rows[0].result.settings.specimen})
    has_all_rows = record.has_result and len(rows) == len(folders)
    is_whole = has_all_rows and all(_is_whole(out, row) for row in rows) and (out / name / REPORT).exists()
    is_changing |= (out / name / READY).exists() or before != file_marks(f"{out}/{name}/{RECORD}")
    return Listing(
        name=name, record=record, rows=rows, is_whole=is_whole, stamp="" if is_faulty or is_changing else stamp
    )


def read_cache(out: Path) -> tuple[dict[str, Listing], dict[str, Sequence[str]]]:
    """The listings by name, to be checked by their stamps, and `Tables.made`. Empty if it is missing or damaged."""
    try:
        with gzip.open(out / HIDDEN / _CACHE) as lines:
            made = from_json(lines.readline())
            return {listing.name: listing for listing in map(Listing.model_validate_json, lines)}, made
    except (OSError, EOFError, ValueError, zlib.error):
        return {}, {}


def write_cache(out: Path, listings: Iterable[Listing], made: dict[str, Sequence[str]]) -> None:
    with suppress(OSError), atomic(out / HIDDEN / _CACHE) as scratch, gzip.open(scratch, "wb", compresslevel=1) as file:
        file.write(to_json(made))
        for listing in listings:
            file.write(b"\n" + listing.model_dump_json(exclude_defaults=True).encode())


def flagged_rows(listings: Iterable[Listing]) -> list[Row]:
    """All the rows in order. A slide that may be listed twice, as for two patients or after a rescan, is flagged."""
    ordered = sorted((each for each in listings if each.rows), key=lambda listing: (listing.record.order, listing.name))
    graded = [listing for listing in ordered if listing.record.has_result]
    flags: dict[str, str] = {}
    if never_found := [each for each in ordered if not (each.record.has_result or each.record.sample)]:
        graded_as = {_name_and_part(listing): listing for listing in graded}
        others = {listing.name: graded_as.get(_name_and_part(listing)) for listing in never_found}
        flags |= {name: _never_found_flag(name, other) for name, other in others.items() if other}
    for group in _sharing(graded, lambda listing: listing.record.path):
        for scans in _sharing(group, _parts_of):
            flags |= {listing.name: _same_name_flag(_another(listing, scans)) for listing in scans}
    for group in _sharing(graded, lambda listing: listing.record.content):
        flags |= {listing.name: _same_file_flag(_another(listing, group), len(group) - 2) for listing in group}

    alike = _sharing(ordered, lambda listing: os.path.basename(listing.record.image))  # noqa: PTH119
    names = {folder: name for group in alike for folder, name in _distinct_names(group).items()}

    rows = []
    for listing in ordered:
        name, more = names.get(listing.name, ""), [flags[listing.name]] if listing.name in flags else []
        for row in listing.rows:
            rows.append(row.model_copy(update={"name": name, "flags": more + row.flags}) if name or more else row)
    return rows


def _distinct_names(group: Sequence[Listing]) -> dict[str, str]:
    """For slides of one file name: the shortest ends of their paths that differ, or else their results' folders too."""
    paths = {listing.name: Path(listing.record.image).parts for listing in group}
    for depth in range(2, 1 + max(map(len, paths.values()))):
        if len({parts[-depth:] for parts in paths.values()}) == len(paths):
            return {name: "/".join(parts[-depth:]) for name, parts in paths.items()}
    return {name: f"{parts[-1]} ({name})" for name, parts in paths.items()}


def _folder_stamp(out: Path, name: str, record: SlideRecord, reviews: Iterable[Path]) -> str:
    """A text that changes with any file that a slide's listing is read from."""
    marks: list[object] = [file_marks(f"{out}/{name}/{RECORD}"), *((path.name, file_marks(path)) for path in reviews)]
    for folder in dict.fromkeys([name, *record.result_folders(name)]):
        with suppress(OSError):
            names = [each for each in names_in(f"{out}/{folder}") if each == READY or not each.startswith(".")]
            marks += [folder, names, *(file_marks(f"{out}/{folder}/{file}") for file in (RESULT, MAPS))]
    return checksum(repr(marks))[:16]


def _failure(top: Path) -> str:
    if not is_stored(top / FAILED / RESULT):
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
    score, name = reviews.confirmed.measured.score or "no score", path.relative_to(out).as_posix()
    return f"A confirmed review of this slide ({score}, in {name}) fits none of its present results."


def _is_whole(out: Path, row: Row) -> bool:
    names = set(names_in(out / row.folder))
    if row.result.status == "graded":  # maps that were cut short have lost the zip's index, which comes last
        return {REPORT, *MAP_FILES} <= names and zipfile.is_zipfile(out / row.folder / MAPS)
    return row.result.status != "failed" and REPORT in names


def _sharing(listings: Sequence[Listing], key: Callable[[Listing], object]) -> list[list[Listing]]:
    """The groups of two or more that have the same key, unless that is empty."""
    groups = defaultdict(list)
    for listing in listings:
        groups[key(listing)].append(listing)
    return [group for shared, group in groups.items() if shared and len(group) > 1]


def _parts_of(listing: Listing) -> frozenset[tuple[str, ...]]:
    return frozenset((*row.case_key, row.result.part) for row in listing.rows if row.result.case)


def _name_and_part(listing: Listing) -> tuple[str, ...]:
    record = listing.record
    return os.path.basename(record.path), record.owner, record.part  # noqa: PTH119


def _another(listing: Listing, group: Sequence[Listing]) -> Listing:
    return next(other for other in group if other is not listing)


def _same_file_flag(other: Listing, more_count: int) -> str:
    whose = f" of {other.record.owner}" if other.record.owner else ""
    more = f" and {more_count} more" if more_count else ""
    return (
        f"The file is identical to {Path(other.record.image).name}{whose}{more}, but is listed apart; "
        "delete the folder of the result that is wrong."
    )


def _same_name_flag(other: Listing) -> str:
    return (
        f"Another file of the same name and case was graded too, in {other.name}, and both count; "
        "if one is a rescan, delete the folder of the result that it replaces."
    )


def _replacing_flag(part: PartKey) -> str:
    return f"It took the place of a slide of {part[1]}, but has no case; list it in a manifest, and grade it."


def _never_found_flag(name: str, other: Listing) -> str:
    return f"A file of the same name was graded in {other.name}; if that is this slide, delete the folder {name}."
