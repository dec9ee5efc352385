"""What a run keeps of earlier runs into the same folder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePath

from gleason.cohort.jobs import Job
from gleason.cohort.reviews import store_review
from gleason.cohort.summary import Row, summary_row
from gleason.errors import GleasonError
from gleason.results import Result, load_result, load_review
from gleason.results.storage import RESULT, slide_folder


def with_earlier_ids(jobs: Sequence[Job], rows: Sequence[Row]) -> list[Job]:
    """A slide that is named without its patient keeps the patient, case and part that a manifest once gave it."""
    known = {slide_folder(row["folder"]): row for row in rows if row["case"] and not row["core"]}

    def identified(job: Job) -> Job:
        entry, row = job.slide.entry, known.get(job.folder)
        if not row or entry.patient or entry.case or entry.part:
            return job
        entry = replace(entry, patient=row["patient"], case=row["case"], part=row["part"])
        return replace(job, slide=replace(job.slide, entry=entry))

    return list(map(identified, jobs))


def standing_rows(out: Path, rows: Sequence[Row], results: Mapping[str, Result]) -> list[Row]:
    """Those of `rows` that this run's `results`, by folder, do not replace.

    A slide that has been archived still counts in its case. One that has moved hands its review on.
    """
    regraded = set(map(slide_folder, results))
    by_content = {(result.content, result.core): folder for folder, result in results.items() if result.content}
    names = {PurePath(result.path).name for result in results.values()}

    def has_moved(folder: str, earlier: Result) -> bool:
        new = by_content.get((earlier.content, earlier.core))
        if new and (review := load_review(out, folder)) and not load_review(out, new):
            store_review(out, new, load_result(out / new), review)
        return bool(new)

    def stands(row: Row, earlier: Result) -> bool:
        if Path(earlier.path).exists():
            return True
        if earlier.status == "failed" and not earlier.core:
            graded = slide_folder(row["folder"])
            if (out / graded / RESULT).exists():
                has_moved(graded, load_result(out / graded, with_maps=False))
            return bool(row["case"] or row["review"]) and PurePath(earlier.path).name not in names
        return not has_moved(row["folder"], earlier)

    kept = []
    for row in rows:
        # Deleting a result's folder is how to take it off the tables.
        if slide_folder(row["folder"]) not in regraded and (out / row["folder"] / RESULT).exists():
            try:
                earlier = load_result(out / row["folder"], with_maps=False)
                if stands(row, earlier):
                    review = load_review(out, row["folder"])  # which may have been saved during this run
                    kept.append(summary_row(earlier, row["folder"], review) | {"image": row["image"]})
            except GleasonError:  # a damaged file must not take a slide out of its case
                kept.append(row)
    return kept
