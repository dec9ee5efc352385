"""From a run's slides to the jobs that are needed, with what earlier runs knew of each."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from gleason.cohort.jobs import GradingJob, Options
from gleason.cohort.listing import Listing
from gleason.cohort.matching import Match
from gleason.cohort.reviews import review_files
from gleason.cohort.saving import remove_failure, save_record
from gleason.datasets import Entry
from gleason.errors import GleasonError
from gleason.files import content_id
from gleason.results.folder import FAILED
from gleason.results.slide_record import SlideRecord
from gleason.running.inputs import with_scale
from gleason.tma.patient_map import read_tma_map

_log = logging.getLogger(__name__)

_MOST_ROWS = 1000  # of a microarray that was not seen, so that no row of its map is taken for a title


def plan_jobs(matches: Sequence[Match], options: Options, first_order: int) -> list[GradingJob]:
    """A job for each slide, whether or not it turns out to be needed. Nothing is written."""
    map_content = cache(lambda path: content_id(path) if path.is_file() else "missing")
    patients_on = cache(_patients_on)
    jobs = []
    for order, match in enumerate(matches, first_order):
        record, given = match.record(options.out, order), match.entry
        specimen = given.specimen or options.specimen or record.specimen or options.settings.specimen
        if any(position.patient for position in record.positions):  # as one specimen, they would be lost
            specimen = "tma"
        tma_map, content = given.tma_map or options.tma_map, record.tma_map_content
        if tma_map:
            tma_map = tma_map.absolute()
            content = map_content(tma_map)
            if specimen == "tma" and not record.positions:
                record = record.model_copy(update={"mapped_patients": patients_on(tma_map)})
        elif record.tma_map and map_content(Path(record.tma_map)) == content != "missing":
            tma_map = Path(record.tma_map)
        elif record.tma_map and Path(record.tma_map).is_file():  # it may be corrected, or now be another array's
            _log.warning(
                "%s has changed, and is not used for %s unless you give it again.", record.tma_map, given.image
            )

        mpp, is_mpp_listed = _scale(given, options.mpp, record)
        entry = replace(given, image=match.files.path, mpp=mpp, tma_map=tma_map, specimen=specimen)
        jobs.append(GradingJob(match.name, entry, match.files.files, record, content, is_mpp_listed, options))
    return jobs


def _patients_on(tma_map: Path) -> list[str]:
    try:
        grid = read_tma_map(tma_map, rows=_MOST_ROWS, columns=0).patients
    except GleasonError:  # which its slide will fail with
        return []
    return sorted({patient for row in grid for patient in row if patient})


def _scale(given: Entry, option: float | None, record: SlideRecord) -> tuple[float | None, bool]:
    """The scale to use in place of the file's own, if any, and whether it is a manifest's."""
    if mpp := with_scale(given, option).mpp:
        return float(mpp), bool(given.mpp)
    is_listed_anew = bool(given.patient or given.case or given.part) and bool(record.examined_with)
    if record.lacks_scale or (record.is_mpp_listed and not is_listed_anew):
        return record.mpp, record.is_mpp_listed
    return None, False


def is_needed(job: GradingJob, listing: Listing | None, is_readable: bool) -> bool:
    """Whether a job would change anything. A slide that has been archived keeps its result."""
    if listing is None or not listing.record.has_result:
        return True
    if listing.is_whole and job.record.graded_with == job.graded_with:
        return False
    return is_readable or (listing.is_whole and job.can_reuse_examination)


def record_the_plan(
    jobs: Sequence[GradingJob], pending: Sequence[GradingJob], listings: Mapping[str, Listing], out: Path
) -> None:
    """Store all that is known before any slide is graded, so that the tables are true wherever the run is stopped."""
    pending_names = {job.name for job in pending}
    for job in jobs:
        listing = listings.get(job.name)
        if listing is None:
            if job.record.affected_parts:  # without this slide, a case might pass for benign
                job.store_as_pending()
            continue
        if job.record != listing.record:
            save_record(out / job.name, job.record)
        if job.name not in pending_names and (out / job.name / FAILED).exists():
            remove_failure(out / job.name)

    at_path = {path: job.record for job in jobs for path in (job.record.path, job.record.path_from_out) if path}
    named = at_path.keys() | {copy.path for job in jobs for copy in job.record.copies}
    for name in listings.keys() - {job.name for job in jobs}:
        record = listings[name].record
        # A copy that this run names for another slide has been replaced, or given to another patient.
        copies = [copy for copy in record.copies if copy.path not in named]
        if not record.has_result and not review_files(out, name) and _is_obsolete(record, at_path):
            remove_failure(out / name, with_record=True)
        elif copies != record.copies:
            save_record(out / name, record.model_copy(update={"copies": copies}))


def _is_obsolete(ungraded: SlideRecord, at_path: Mapping[str, SlideRecord]) -> bool:
    """Whether another file has taken its path and its place in its case, or it is gone and no case awaits it."""
    other = at_path.get(ungraded.path) or at_path.get(ungraded.path_from_out)
    if ungraded.owner:
        return other is not None and (other.owner, other.part) == (ungraded.owner, ungraded.part)
    return other is not None or not (Path(ungraded.path).exists() or ungraded.mapped_patients)
