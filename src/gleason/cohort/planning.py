"""From a run's inputs to the jobs that are needed, with what earlier runs knew of each slide."""

import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

from gleason.cohort.jobs import GradingJob, Options
from gleason.cohort.listing import Listing
from gleason.cohort.matching import Match
from gleason.cohort.saving import remove_failed_slide, remove_failure
from gleason.datasets import Entry
from gleason.errors import GleasonError
from gleason.files import content_id
from gleason.results import Settings
from gleason.results.slide_record import SlideRecord
from gleason.results.storage import RECORD, save_record
from gleason.running.inputs import with_scale
from gleason.tma.patient_map import read_tma_map

log = logging.getLogger(__name__)

_MOST_ROWS = 1000  # of a microarray that was not seen, so that no row of its map is taken for a title


@dataclass(frozen=True)
class Defaults:
    """What a run's options say of the slides of which a manifest does not."""

    settings: Settings
    mpp: float | None
    tma_map: Path | None


def plan_jobs(
    matches: Sequence[Match], listings: Mapping[str, Listing], defaults: Defaults, options: Options
) -> list[GradingJob]:
    """A job for each slide, whether or not it turns out to be needed. Nothing is written."""
    first_order = 1 + max((listing.record.order for listing in listings.values()), default=0)
    map_content = cache(lambda path: content_id(path) if path.is_file() else "missing")
    patients_on = cache(_patients_on)
    jobs = []
    for order, match in enumerate(matches, first_order):
        record, given = match.record(options.out, order), match.entry
        settings = defaults.settings
        if any(position.patient for position in record.positions):  # as one specimen, its patients would be lost
            settings = settings.model_copy(update={"specimen": "tma"})

        tma_map, content = given.tma_map or defaults.tma_map, record.tma_map_content
        if tma_map:
            tma_map = tma_map.absolute()
            content = map_content(tma_map)
            if settings.specimen == "tma" and not record.positions:
                record = record.model_copy(update={"mapped_patients": patients_on(tma_map)})
        elif record.tma_map and map_content(Path(record.tma_map)) == content != "missing":
            tma_map = Path(record.tma_map)

        mpp, is_mpp_listed = _scale(given, defaults.mpp, record)
        entry = replace(given, image=match.files.path, mpp=mpp, tma_map=tma_map)
        jobs.append(GradingJob(match.name, entry, match.files.files, record, content, is_mpp_listed, settings, options))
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


def mention_archived(matches: Sequence[Match]) -> None:
    archived = [each for each in matches if not each.files.is_readable and each.earlier and each.earlier.has_result]
    if archived:
        others = f" (nor can {len(archived) - 1} more)" if len(archived) > 1 else ""
        log.warning("%s cannot be read%s: what was stored stays in the tables.", archived[0].entry.image, others)


def record_the_plan(
    jobs: Sequence[GradingJob], pending: Sequence[GradingJob], listings: Mapping[str, Listing], out: Path
) -> None:
    """Store all that is known before any slide is graded, so that the tables are true wherever the run is stopped."""
    pending_names = {job.name for job in pending}
    for job in jobs:
        listing = listings.get(job.name)
        if listing is None:
            if job.record.case or job.record.mapped_patients:  # without this slide, a case might pass for benign
                job.store_as_not_reached()
            continue
        if job.record != listing.record:
            save_record(out / job.name, job.record)
        if listing.has_failure and job.name not in pending_names:
            remove_failure(out / job.name)
    for name in _obsolete_failures(jobs, listings):
        remove_failed_slide(out / name)
    _forget_copies_that_are_other_slides(jobs, listings, out)


def _forget_copies_that_are_other_slides(
    jobs: Sequence[GradingJob], listings: Mapping[str, Listing], out: Path
) -> None:
    """Such a file has been replaced, or given to another patient, and now has a row of its own."""
    paths = {path for job in jobs for path in (job.record.path, *(copy.path for copy in job.record.copies))}
    for name in listings.keys() - {job.name for job in jobs}:
        record = listings[name].record
        copies = [copy for copy in record.copies if copy.path not in paths]
        if copies != record.copies and (out / name / RECORD).exists():
            save_record(out / name, record.model_copy(update={"copies": copies}))


def _obsolete_failures(jobs: Sequence[GradingJob], listings: Mapping[str, Listing]) -> list[str]:
    """Slides that were never graded nor reviewed, and that another file now stands for, or that no case awaits."""
    namesakes = defaultdict(list)
    for job in jobs:
        namesakes[job.entry.image.name].append(job)
    obsolete = []
    for name in listings.keys() - {job.name for job in jobs}:
        record = listings[name].record
        if record.has_result or listings[name].has_reviews:
            continue
        is_gone = not Path(record.path).exists()
        heirs = [
            job.record
            for job in namesakes[Path(record.path).name]
            if job.record.path == record.path or (is_gone and job.name not in listings)
        ]
        if record.owner:
            is_obsolete = any((each.owner, each.part) == (record.owner, record.part) for each in heirs)
        else:
            is_obsolete = bool(heirs) or (is_gone and not record.mapped_patients)
        if is_obsolete:
            obsolete.append(name)
    return obsolete
