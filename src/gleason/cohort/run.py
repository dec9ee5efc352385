"""Grading a cohort into a folder."""

import signal
import threading
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from os import PathLike
from pathlib import Path

from gleason.cohort.jobs import Options
from gleason.cohort.locks import run_lock
from gleason.cohort.matching import match_inputs
from gleason.cohort.planning import Defaults, is_needed, mention_archived, plan_jobs, record_the_plan
from gleason.cohort.run_results import RunResults
from gleason.cohort.store import Cohort
from gleason.datasets.tables.rows import read_grids
from gleason.errors import UsageError
from gleason.files import StrPath
from gleason.inference.graphs import Device
from gleason.models import Model, model_for_run
from gleason.results import Settings
from gleason.running.inputs import find_inputs
from gleason.running.runner import OnSlides, Runner
from gleason.scoring import Rule, Specimen
from gleason.slides import check_mpp
from gleason.threads import usable_cpus

_TABLES_EVERY_SECONDS = 60


def grade_cohort(
    inputs: StrPath | Iterable[StrPath],
    out: StrPath,
    mpp: float | None = None,
    *,
    model: Model | StrPath | None = None,
    specimen: Specimen = "biopsy",
    rule: Rule = "isup",
    cleanup_um: float = 0,
    device: Device | None = None,
    tma_map: StrPath | None = None,
    asap: bool = False,
    cores: int | None = None,
    timeout: float | None = None,
    cluster: str | None = None,
    on_progress: OnSlides = lambda done, total: None,
) -> RunResults:
    """This run's results, without their maps, by their folder in `out`. A bad slide gets a failed result.

    Grades files, folders and manifests, skipping what is already there and unchanged.
    """
    check_mpp(mpp)
    defaults = Defaults(
        Settings(specimen=specimen, rule=rule, cleanup_um=cleanup_um), mpp, None if tma_map is None else Path(tma_map)
    )
    if defaults.tma_map:
        if specimen != "tma":
            raise UsageError("a map (--map) goes with --specimen tma")
        read_grids(defaults.tma_map)  # a missing map is a wrong call, not a fault of each slide
    folder, runner = Path(out).resolve(), Runner(cores, timeout, cluster)
    options = Options(folder, model_for_run(model, device), asap)
    found = find_inputs([inputs] if isinstance(inputs, str | PathLike) else inputs, folder)

    cohort = Cohort(folder)
    with _stopping_on_sigterm(), run_lock(folder), cohort.grading():
        listings = cohort.listings
        matches = match_inputs(
            folder, found, {name: each.record for name, each in listings.items()}, cores or usable_cpus()
        )
        mention_archived(matches)
        jobs = plan_jobs(matches, listings, defaults, options)
        pending = [
            job
            for job, match in zip(jobs, matches, strict=True)
            if is_needed(job, listings.get(job.name), match.files.is_readable)
        ]
        runner.check(pending)
        record_the_plan(jobs, pending, listings, folder)
        if pending:
            cohort.refresh()
        next_tables = time.monotonic() + _TABLES_EVERY_SECONDS

        def on_slides(done: float, total: int) -> None:
            nonlocal next_tables
            on_progress(done, total)
            if time.monotonic() > next_tables:
                cohort.refresh()
                next_tables = time.monotonic() + _TABLES_EVERY_SECONDS

        outcomes = runner.run(pending, on_slides)
    failures = {job.name: failure for job, failure in zip(pending, outcomes, strict=True) if failure}
    return RunResults.of(cohort, matches, failures)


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
