"""Grading one slide into its folder: the same function locally, in a worker process and on a cluster."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from gleason.cohort.reinterpreting import reinterpreted
from gleason.cohort.saving import save_failure, save_graded
from gleason.cohort.slide_files import SlideFiles
from gleason.datasets import Entry
from gleason.errors import GleasonError, SlideError, cause_of
from gleason.features.files import is_feature_file
from gleason.files import as_text, checksum, content_id, file_stamp
from gleason.grading import Graded, grade_entry
from gleason.models import Model
from gleason.results import Result, Settings
from gleason.results.slide_record import SlideRecord
from gleason.running.job import Job
from gleason.slides import open_slide
from gleason.threads import OnProgress
from gleason.version import __version__

_NOT_REACHED = "it is not graded yet: its run is still going, or was stopped and must be run again"


@dataclass(frozen=True)
class Options:
    """What every job of a run shares. Paths are absolute, since a job may run anywhere."""

    out: Path
    model: Model
    asap: bool

    @cached_property
    def model_checksum(self) -> str:
        """A loaded model may have been given other thresholds than its bundle's."""
        return checksum(self.model.info.model_dump_json(include={"checksum", "thresholds", "certainty"}))


@dataclass(frozen=True)
class GradingJob(Job[Result | None]):
    """Its outcome is None, or else the failure, which may be that nothing could be stored."""

    name: str
    entry: Entry
    """With the scale and the map that are in force."""
    files: tuple[Path, ...]
    record: SlideRecord
    """As it stands before the job."""
    map_content: str
    is_mpp_listed: bool
    settings: Settings
    options: Options

    @property
    def network(self) -> Model:
        return self.options.model

    @property
    def reads_pixels(self) -> bool:
        return not self.can_reuse_examination and not is_feature_file(self.entry.image)

    @cached_property
    def examined_with(self) -> str:
        model = self.options.model
        layout = f"array {self.map_content}" if self.settings.specimen == "tma" else "whole"
        network = f"{model.graph_checksum or model.info.checksum} {model.device}"
        return checksum(f"{__version__} {network} {self.entry.mpp} {layout}")

    @cached_property
    def graded_with(self) -> str:
        options, settings = self.options, self.settings.model_dump_json()
        return checksum(f"{self.examined_with} {options.model_checksum} {settings} {options.asap}")

    @property
    def can_reuse_examination(self) -> bool:
        return self.record.has_result and self.record.examined_with == self.examined_with

    def run(self, threads: int, on_progress: OnProgress | None) -> Result | None:
        model, folder = self.options.model, self.options.out / self.name
        graded = reinterpreted(folder, self.record, model, self.settings) if self.can_reuse_examination else None
        record = self.record
        if graded is None:
            graded, record = self._examine(threads, on_progress)
        first = graded.results[0]
        if first.status == "failed" and not first.core:
            return self._store_failure(graded, record)
        keys = {"examined_with": self.examined_with, "graded_with": self.graded_with}
        record = self._with_inputs(record).model_copy(update=keys)
        save_graded(
            self.options.out, self.name, record, graded, has_map=bool(self.entry.tma_map), asap=self.options.asap
        )
        return None

    def fail(self, cause: str) -> Result:
        return self._store_failure(self._failure(cause), self.record)

    def store_as_not_reached(self) -> None:
        """Unlike `fail`, this raises OSError if it cannot be stored: the run must not go on as if it had been."""
        save_failure(self.options.out, self.name, self._with_inputs(self.record), self._failure(_NOT_REACHED))

    def _examine(self, threads: int, on_progress: OnProgress | None) -> tuple[Graded, SlideRecord]:
        """The results from the slide's pixels, and its record with the content that was hashed meanwhile."""
        files = SlideFiles(self.files)
        was_planned = files.is_readable and bool(files.stamp) and files.stamp == self.record.stamp
        with ThreadPoolExecutor(1) as pool:
            needs_hash = files.is_readable and not (was_planned and self.record.content)
            hashing = pool.submit(files.content) if needs_hash else None
            try:
                graded = grade_entry(self.entry, self.options.model, self.settings, threads, on_progress)
            except Exception as error:
                graded = self._failure(cause_of(error))
                if not files.is_readable:
                    return graded, self.record
            content = hashing.result() if hashing else self.record.content

        is_untouched = bool(files.stamp) and files.stamp == file_stamp(*self.files)
        is_as_hashed = is_untouched or content == content_id(*self.files)
        is_as_planned = files.sample == self.record.sample and self.record.content in ("", content)
        if not (is_as_hashed and is_as_planned):
            raise SlideError("the file changed during the run; run it again")
        update = {"content": content, "stamp": files.stamp, "lacks_scale": self._lacks_scale()}
        return graded, self.record.model_copy(update=update)

    def _lacks_scale(self) -> bool:
        if self.entry.mpp is None:
            return False
        try:
            with open_slide(self.entry.image):
                return False
        except GleasonError:
            return True

    def _with_inputs(self, record: SlideRecord) -> SlideRecord:
        """`record` with the scale and map of this job, for later runs that do not give them."""
        update = {"mpp": self.entry.mpp, "is_mpp_listed": self.is_mpp_listed, "tma_map_content": self.map_content}
        return record.model_copy(update=update | {"tma_map": as_text(self.entry.tma_map or record.tma_map)})

    def _failure(self, cause: str) -> Graded:
        result = Result.blank(self.record.image, "failed", cause, model=self.options.model.info, settings=self.settings)
        return Graded([result])

    def _store_failure(self, graded: Graded, record: SlideRecord) -> Result:
        record = record if record.has_result else self._with_inputs(record)
        with suppress(OSError, GleasonError):
            save_failure(self.options.out, self.name, record, graded)
        return record.identify(graded.results[0])
