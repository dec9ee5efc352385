"""Storing what came of a slide. All its files change together, so a failed write leaves the earlier ones whole."""

from collections.abc import Iterable
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path

import numpy as np

from gleason.cohort.listing import Listing
from gleason.cohort.migrations.results import edited_without_checksums
from gleason.cohort.review_file import ReviewFile
from gleason.cohort.reviews import review_files, review_path
from gleason.cohort.storage import load_array, load_result
from gleason.errors import UsageError
from gleason.files import StrPath, Written, as_bytes, replacing, stage_removal, write_atomically
from gleason.geometry import MAP_MPP, Raster
from gleason.grading import GradedFile
from gleason.grading.corrections import as_reviewed
from gleason.report.exports import to_asap, to_geojson, to_ome_tiff
from gleason.report.slide import array_report, slide_report
from gleason.results import ArrayPicture, Result, Row
from gleason.results import folder as names
from gleason.results.slide_record import Position, SlideRecord, with_patients_from

_THUMBNAIL_SIDE = 240


def save_result(result: Result, folder: StrPath, *, asap: bool = False) -> None:
    """As `Result.save`, with the HTML report too."""
    save_alone(result, folder, slide_report(result), asap=asap)


def save_alone(result: Result, folder: StrPath, report: str = "", *, asap: bool = False) -> None:
    """Store a result outside any cohort, in place of one that is there."""
    if result.status == "graded" and result.maps is None:
        raise UsageError("this result has no maps, like all that grade_cohort returns; read it with load_result first")
    folder, parent = Path(folder), Path(folder).resolve().parent
    if (folder / names.RECORD).exists() or (parent / names.RECORD).exists():
        raise UsageError(f"{folder} holds a cohort's result, and would be replaced; choose another folder")
    if (parent / names.HIDDEN).is_dir():
        raise UsageError(f"{parent} holds a cohort, whose tables would count this result; choose another folder")
    written = Written(folder)
    written.require_free(*([names.RESULT] if (folder / names.RESULT).exists() else names.RESULT_FILES))
    if names.RESULT in written.names:
        written.require_unedited(names.RESULT)
    with replacing(folder) as staging:
        _write_result(result, staging, report, asap=asap)
        written.add(names.RESULT, (staging / names.RESULT).read_bytes())
        replace_results(folder, staging, [""])


def save_record(folder: Path, record: SlideRecord) -> None:
    write_atomically(folder / names.RECORD, record.model_dump_json(indent=1))


def save_graded(out: Path, name: str, record: SlideRecord, graded: GradedFile, *, has_map: bool, asap: bool) -> None:
    """Without a map, each core keeps the patient that an earlier one gave to its place."""
    earlier, found = record.positions, (Position.of(each) for each in graded.results if each.core)
    positions = with_patients_from([] if has_map else earlier, found)
    record = record.model_copy(update={"has_result": True, "is_pending": False, "positions": positions})
    rows = []
    with replacing(out / name) as staging:
        for result in map(record.identify, graded.results):
            row = ReviewFile(out, f"{name}/{result.core}", record, result).whole_row()
            _write_result(result, staging / result.core, reviewed_report(row), asap=asap)
            rows.append(row.without_shapes())
        if graded.array:
            _write_array(rows, graded.array, staging)
        save_record(staging, record)
        replace_results(out / name, staging, {"", names.FAILED, *(each.name for each in (*earlier, *positions))})


def save_failure(out: Path, name: str, record: SlideRecord, graded: GradedFile) -> None:
    row = Row.of(record.identify(graded.results[0]), f"{name}/{names.FAILED}")
    if not record.has_result:  # or else its reviews are of the result that stands
        row = ReviewFile(out, row.folder, record, row.result).whole_row()
    with replacing(out / name) as staging:
        _write_result(row.result, staging / names.FAILED, reviewed_report(row), asap=False)
        if graded.array:
            _write_array([row], graded.array, staging / names.FAILED)
        save_record(staging, record.model_copy(update={"is_pending": False}))
        replace_results(out / name, staging, [names.FAILED])


def remove_failure(folder: Path, *, with_record: bool = False) -> None:
    with replacing(folder) as staging:
        replace_results(folder, staging, [names.FAILED])
        if with_record:
            stage_removal(staging / names.RECORD)
    with suppress(OSError):  # it holds more
        folder.rmdir()


def update_reports(out: Path, listing: Listing) -> None:
    """Write again each report of a slide that is not newer than its review."""
    files, top = review_files(out, listing.name), out / listing.name
    for row in listing.rows:
        path = review_path(out, listing.name, listing.record.position(row.result.core), files)
        if path in files and _is_behind(out / row.folder / names.REPORT, path):
            whole = ReviewFile(out, row.folder, listing.record, load_result(out / row.folder)).whole_row()
            Written(out / row.folder, names.CHECKSUMS).write(names.REPORT, reviewed_report(whole))
    is_behind = listing.record.positions and any(_is_behind(top / names.REPORT, path) for path in files)
    if is_behind and listing.rows and (picture := load_array(top)):
        Written(top, names.CHECKSUMS).write(names.REPORT, array_report(listing.rows, picture))


def _is_behind(report: Path, review: Path) -> bool:
    stat = review.stat()  # one that comes back from a backup has its old modification time
    return not report.exists() or report.stat().st_mtime_ns <= max(stat.st_mtime_ns, stat.st_ctime_ns)


def reviewed_report(row: Row) -> str:
    return slide_report(row.result, row, as_reviewed(row) if row.confirmed else None)


def _write_array(rows: list[Row], picture: ArrayPicture, folder: Path) -> None:
    jpeg = np.frombuffer(picture.jpeg, np.uint8)
    np.savez(folder / names.ARRAY, box=astuple(picture.box), jpeg=jpeg, warning=picture.warning)
    (folder / names.REPORT).write_bytes(as_bytes(array_report(rows, picture)))


def _write_result(result: Result, folder: Path, report: str, *, asap: bool) -> None:
    """Into a folder that nobody reads yet."""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / names.RESULT).write_bytes(result.model_dump_json(indent=1).encode())
    if report:
        (folder / names.REPORT).write_bytes(as_bytes(report))
    if result.maps:
        (folder / names.MAPS).write_bytes(result.maps.to_bytes())
        (folder / names.THUMBNAIL).write_bytes(result.picture(_THUMBNAIL_SIDE))
    write_maps(result, folder, asap=asap)


def write_maps(result: Result, folder: Path, *, asap: bool = False) -> None:
    """In the formats of other programs."""
    if (maps := result.maps) and (slide := result.slide):
        mask = Raster(maps.classes, maps.box, MAP_MPP).crop(maps.box if result.core else slide.box)
        (folder / names.GEOJSON).write_bytes(to_geojson(result, slide))
        (folder / names.OME_TIFF).write_bytes(to_ome_tiff(mask.values, mask.box))
        if asap:
            (folder / names.ASAP).write_bytes(to_asap(result, slide))


def replace_results(folder: Path, staging: Path, inner_folders: Iterable[str]) -> None:
    """Let what is staged take the place of all our files in these folders. What a user added or edited stays."""
    for inner in inner_folders:
        earlier, staged = Written(folder / inner, names.CHECKSUMS), Written(staging / inner, names.CHECKSUMS)
        for name in earlier.names.union(edited_without_checksums(folder / inner)):
            earlier.keep_if_edited(name)
        for name in names.EDITABLE_FILES:
            if (staging / inner / name).exists():
                staged.add(name, (staging / inner / name).read_bytes())
        for name in names.RESULT_FILES:
            if (folder / inner / name).exists() and not (staging / inner / name).exists():
                stage_removal(staging / inner / name)
