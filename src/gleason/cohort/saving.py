"""Storing what came of a slide. All its files change together, so a failed write leaves the earlier ones whole."""

from contextlib import suppress
from pathlib import Path

from gleason.cohort.listing import reviews_or_none
from gleason.cohort.reviewed import reviewed_report
from gleason.files import StrPath, as_bytes, replacing, stage_removal
from gleason.grading import Graded
from gleason.report.slide import array_report, slide_report
from gleason.results import Result, Reviews, Row
from gleason.results.review_files import review_files, review_path
from gleason.results.slide_record import Position, SlideRecord, with_patients_from
from gleason.results.storage import (
    FAILED,
    RECORD,
    REPORT,
    save_alone,
    save_record,
    stage_removal_of_the_rest,
    write_array,
    write_result,
)


def save_result(result: Result, folder: StrPath, *, asap: bool = False) -> None:
    """As `Result.save`, with the HTML report too."""
    save_alone(result, Path(folder), slide_report(result), asap=asap)


def save_graded(out: Path, name: str, record: SlideRecord, graded: Graded, *, has_map: bool, asap: bool) -> None:
    """Without a map, each core keeps the patient that an earlier one gave to its place."""
    earlier = record.positions
    positions = with_patients_from(
        [] if has_map else earlier, (Position.of(each) for each in graded.results if each.core)
    )
    record = record.model_copy(update={"has_result": True, "positions": positions})
    files, rows = review_files(out, name), []
    with replacing(out / name) as staging:
        for result in map(record.identify, graded.results):
            reviews = reviews_or_none(out, review_path(out, name, record.position(result.core), files), record)[0]
            write_result(result, staging / result.core, reviewed_report(result, reviews.current), asap=asap)
            rows.append(Row.of(result, f"{name}/{result.core}", reviews))
        if graded.array:
            write_array(graded.array, staging)
            (staging / REPORT).write_bytes(as_bytes(array_report(rows, graded.array, result)))
        save_record(staging, record)
        stage_removal_of_the_rest(out / name, staging, ["", FAILED, *(position.name for position in earlier)])


def save_failure(out: Path, name: str, record: SlideRecord, graded: Graded) -> None:
    result = record.identify(graded.results[0])
    reviews = Reviews()
    if not record.has_result:
        reviews = reviews_or_none(out, review_path(out, name, None, []), record)[0]
    with replacing(out / name) as staging:
        if graded.array:
            report = array_report([Row.of(result, f"{name}/{FAILED}", reviews)], graded.array, result)
            write_result(result, staging / FAILED, report)
            write_array(graded.array, staging / FAILED)
        else:
            write_result(result, staging / FAILED, reviewed_report(result, reviews.current))
        save_record(staging, record)
        stage_removal_of_the_rest(out / name, staging, [FAILED])


def remove_failure(folder: Path) -> None:
    with replacing(folder) as staging:
        stage_removal_of_the_rest(folder, staging, [FAILED])


def remove_failed_slide(folder: Path) -> None:
    with replacing(folder) as staging:
        stage_removal_of_the_rest(folder, staging, [FAILED])
        stage_removal(staging / RECORD)
    with suppress(OSError):  # it holds the user's own files
        folder.rmdir()
