"""Grading a cohort into a folder."""

import logging
import os
import signal
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gleason.cohort.jobs import GradingJob, Options
from gleason.cohort.locks import run_lock
from gleason.cohort.matching import Match, match_inputs
from gleason.cohort.planning import is_needed, plan_jobs, record_the_plan
from gleason.cohort.reviews import reviewed_slides
from gleason.cohort.storage import read_result
from gleason.cohort.store import Cohort, WriteError
from gleason.cohort.tables import unrecorded_marks
from gleason.datasets import Entry
from gleason.datasets.ids import require_whole_cases
from gleason.errors import BundleError
from gleason.files import StrPath, Written, as_paths, write_atomically
from gleason.inference.graphs import Device
from gleason.models import Model, load_bundle, model_for_run
from gleason.models.bundle import BUNDLED, keep_card
from gleason.results import Result, Row, Settings
from gleason.results.folder import CASES, CORES, FAILED, INDEX, LAST_MODEL, SUMMARY
from gleason.results.row import rows_by_slide
from gleason.running.inputs import find_inputs
from gleason.running.runner import Runner
from gleason.scoring import Rule, Specimen
from gleason.threads import OnCount, usable_cpus

_log = logging.getLogger(__name__)

_TABLES_EVERY_SECONDS = 60


def grade_cohort(
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    mpp: float | None = None,
    *,
    model: Model | StrPath | None = None,
    specimen: Specimen | None = None,
    rule: Rule = "isup",
    cleanup_um: float = 0,
    device: Device | None = None,
    tma_map: StrPath | None = None,
    asap: bool = False,
    cores: int | None = None,
    timeout: float | None = None,
    cluster: str | None = None,
    on_progress: OnCount = lambda done, total: None,
) -> dict[str, Result]:
    """This run's results, without their maps, by their folder in `out`. A bad slide gets a failed result.

    Grades files, folders and manifests, skipping what is already there and unchanged.
    """
    settings = Settings(specimen=specimen or "biopsy", rule=rule, cleanup_um=cleanup_um)
    map_path = None if tma_map is None else Path(tma_map)
    options = Options(Path(out).resolve(), model_for_run(model, device), settings, mpp, map_path, asap, specimen)
    rows = grade_slides(as_paths(inputs), options, Runner(cores, timeout, cluster), on_progress)
    return {folder: _with_shapes(options.out, row) for folder, row in rows.items()}


def grade_slides(paths: Iterable[StrPath], options: Options, runner: Runner, on_progress: OnCount) -> dict[str, Row]:
    """The rows of each file, in the order of the inputs. A slide that failed has its failure, not an earlier result.

    The keys are their folders. Identical files share one, which is spelled `./NAME` for the first copy, and so on.
    """
    out, inputs = options.out, find_inputs(paths, options.out)
    cohort = Cohort(out)
    with _stopping_on_sigterm(), run_lock(out), _explaining_faults(out):
        Written(out).require_free(SUMMARY, CASES, CORES, INDEX)
        cohort.catch_up()
        records = {name: listing.record for name, listing in cohort.listings.items()}
        matches = match_inputs(out, inputs, records, runner.cores or usable_cpus())
        relisted = {match.name for match in matches if match.entry.case}
        kept = (each for name, each in sorted(records.items()) if name not in relisted and not each.is_superseded)
        earlier = (Entry(Path(each.image), patient=each.patient, case=each.case, part=each.part) for each in kept)
        require_whole_cases([match.entry for match in matches], earlier)
        _mention_archived(matches)
        jobs = plan_jobs(matches, options, cohort.next_order)
        pending = [
            job
            for job, match in zip(jobs, matches, strict=True)
            if is_needed(job, cohort.listings.get(job.name), match.files.is_readable)
        ]
        runner.check(pending)
        if folder := options.model.folder:
            with suppress(BundleError, OSError):  # a loaded model outlives its folder
                keep_card(load_bundle(folder), out, options.model.info.name)
                write_atomically(out / LAST_MODEL, b"default" if folder == BUNDLED else os.fsencode(folder.resolve()))
        for name in reviewed_slides(out) & cohort.listings.keys() & {job.name for job in pending}:
            for row in cohort.listings[name].rows:
                cohort.review_file(row.folder).freeze()
        try:
            _record(cohort, jobs, pending)
            outcomes = _run(cohort, pending, runner, on_progress)
        finally:
            cohort.update()
    failures = {job.name: failure for job, failure in zip(pending, outcomes, strict=True) if failure}
    return _rows_by_input(cohort, matches, failures)


def _record(cohort: Cohort, jobs: Sequence[GradingJob], pending: Sequence[GradingJob]) -> None:
    """Put the run's slides on record. If the disk does not take them, their cases stay incomplete until it does."""
    try:
        record_the_plan(jobs, pending, cohort.listings, cohort.out)
    except OSError:
        cohort.tables.remove_cases()
        for mark in unrecorded_marks(cohort.out, (job.record for job in pending)):
            mark.touch()
        raise
    for mark in unrecorded_marks(cohort.out, (job.record for job in jobs)):
        mark.unlink(missing_ok=True)


def _run(cohort: Cohort, jobs: Sequence[GradingJob], runner: Runner, on_progress: OnCount) -> list[Result | None]:
    """The tables are written before the first slide, and then now and again."""
    tables_due = 0.0

    def on_slides(done: float, total: int) -> None:
        nonlocal tables_due
        if done < total and time.monotonic() >= tables_due:
            cohort.update()
            tables_due = time.monotonic() + _TABLES_EVERY_SECONDS
        on_progress(done, total)

    return runner.run(jobs, on_slides)


def _rows_by_input(cohort: Cohort, matches: Sequence[Match], failures: Mapping[str, Result]) -> dict[str, Row]:
    rows_of = rows_by_slide(cohort.rows)
    by_input = {}
    for match in matches:
        rows, copies = rows_of[match.name], [copy for copy in match.inputs.values() if copy]
        if failure := failures.get(match.name):  # of which the disk may have taken nothing
            rows = [Row(folder=f"{match.name}/{FAILED}", result=failure, copies=copies)]
        for index, copy in match.inputs.items():
            prefix = "./" * (1 + copies.index(copy)) if copy else ""
            by_input[index] = {prefix + row.folder: row.for_file(copy) for row in rows}
    return {folder: row for index in sorted(by_input) for folder, row in by_input[index].items()}


def _with_shapes(out: Path, row: Row) -> Result:
    if not row.result.cores and row.result.call != "cancer":
        return row.result
    stored = read_result(out / row.folder)
    return row.result.model_copy(update={"cores": stored.cores, "foci": stored.foci})


def _mention_archived(matches: Sequence[Match]) -> None:
    archived = [each for each in matches if not each.files.is_readable and each.earlier and each.earlier.has_result]
    if archived:
        others = f" (nor can {len(archived) - 1} more)" if len(archived) > 1 else ""
        _log.warning("%s cannot be read%s: what was stored stays in the tables.", archived[0].entry.image, others)


@contextmanager
def _explaining_faults(out: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteError(
            f"the run into {out} was stopped ({error.strerror or error}), and its tables may be out of date or gone; "
            "stored results and reviews are whole: run it again once that is put right"
        ) from error


@contextmanager
def _stopping_on_sigterm() -> Iterator[None]:
    """Make SIGTERM, as a scheduler sends at its time limit, stop a run as Ctrl-C does: with its tables written."""
    if threading.current_thread() is not threading.main_thread() or signal.getsignal(signal.SIGTERM) != signal.SIG_DFL:
        yield
        return

    def stop(number: int, frame: object) -> None:
        signal.signal(signal.SIGTERM, signal.SIG_IGN)  # a second one must not cut the tables short
        raise SystemExit(128 + number)

    signal.signal(signal.SIGTERM, stop)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
