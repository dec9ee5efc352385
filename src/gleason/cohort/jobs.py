"""Grading one slide into its folder: the same function locally, in a worker process and on a cluster."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from gleason.cohort.identity import SlideFiles
from gleason.cohort.saving import save_failure, save_graded, save_record
from gleason.cohort.storage import load_array, read_result
from gleason.datasets import Entry
from gleason.datasets.tables.rows import read_grids
from gleason.errors import GleasonError, SlideError, UsageError, cause_of
from gleason.features.files import is_feature_file
from gleason.files import as_text, checksum, content_id
from gleason.grading import GradedFile, grade_entry, interpret
from gleason.inference.graphs import Network
from gleason.models import Model
from gleason.results import Result, Settings
from gleason.results.slide_record import SlideRecord
from gleason.running.job import Job
from gleason.scoring import Specimen
from gleason.slides import check_mpp, open_slide
from gleason.threads import OnProgress
from gleason.version import __version__


@dataclass(frozen=True)
class Options:
    """What every job of a run shares. A manifest's scale, map or specimen comes before these."""

    out: Path
    """Absolute, since a job may run anywhere."""
    model: Model
    settings: Settings
    mpp: float | None = None
    tma_map: Path | None = None
    asap: bool = False
    specimen: Specimen | None = None
    """Without one, each slide stays what it was last graded as. A new one is as in `settings`."""

    def __post_init__(self) -> None:
        check_mpp(self.mpp)
        if self.tma_map:
            if self.specimen != "tma":
                raise UsageError("a map (--map) goes with --specimen tma")
            read_grids(self.tma_map)  # a missing map is a wrong call, not a fault of each slide

    @cached_property
    def model_checksum(self) -> str:
        """A loaded model may have been given other thresholds than its bundle's."""
        return checksum(self.model.info.model_dump_json(include={"checksum", "thresholds", "certainty"}))


@dataclass(frozen=True)
class GradingJob(Job[Result | None]):
    """Its outcome is None, or else the failure, which may be that nothing could be stored."""

    name: str
    entry: Entry
    """With the scale, the map and the specimen that are in force."""
    files: tuple[Path, ...]
    record: SlideRecord
    """As it stands before the job."""
    map_content: str
    is_mpp_listed: bool
    options: Options

    @cached_property
    def settings(self) -> Settings:
        return self.options.settings.model_copy(update={"specimen": self.entry.specimen})

    @property
    def network(self) -> Network:
        return self.options.model.network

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
        graded, record = self._reinterpret() if self.can_reuse_examination else None, self.record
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

    def store_as_pending(self) -> None:
        record = self._with_inputs(self.record).model_copy(update={"is_pending": True})
        save_record(self.options.out / self.name, record)

    def _reinterpret(self) -> GradedFile | None:
        """New results from the stored examinations. None if one is damaged, missing or failed."""
        folder, record = self.options.out / self.name, self.record
        try:
            stored = [read_result(folder / name, with_maps=True) for name in record.inner_folders]
            picture = load_array(folder)
        except GleasonError:
            return None
        if any(result.status == "failed" for result in stored) or (record.positions and picture is None):
            return None
        model, results = self.options.model.info, []
        for earlier in stored:
            result = earlier.model_copy(update={"model": model, "settings": self.settings})
            if earlier.maps:  # without them, it has no tissue that any settings could grade
                result = interpret(replace(earlier.maps.examination, model=model), self.settings)
            position = record.position(earlier.core)
            place = {"core": earlier.core, "core_circle": earlier.core_circle}
            results.append(result.model_copy(update=place | {"patient": position.patient if position else ""}))
        return GradedFile(results, picture)

    def _examine(self, threads: int, on_progress: OnProgress | None) -> tuple[GradedFile, SlideRecord]:
        """The results from the slide's pixels, and its record with the content that was hashed meanwhile."""
        files, record = SlideFiles(self.files), self.record
        with ThreadPoolExecutor(1) as pool:
            known = {record.stamp: record.content}
            hashing = pool.submit(content_id, *self.files, known=known) if files.is_readable else None
            try:
                graded = grade_entry(self.entry, self.options.model, self.settings, threads, on_progress)
            except Exception as error:
                graded = self._failure(cause_of(error))
                if not hashing:
                    return graded, record
            content = hashing.result() if hashing else ""

        is_as_hashed = content == content_id(*self.files, known={files.stamp: content})
        if not (is_as_hashed and files.sample == record.sample and record.content in ("", content)):
            raise SlideError("the file changed during the run; run it again")
        update = {"content": content, "stamp": files.stamp, "lacks_scale": self._lacks_scale()}
        return graded, record.model_copy(update=update)

    def _lacks_scale(self) -> bool:
        if self.entry.mpp is None:
            return False
        try:
            with open_slide(self.entry.image):
                return False
        except GleasonError:
            return True

    def _with_inputs(self, record: SlideRecord) -> SlideRecord:
        """`record` with the scale, map and specimen of this job, for later runs that do not give them."""
        update = {"mpp": self.entry.mpp, "is_mpp_listed": self.is_mpp_listed, "tma_map_content": self.map_content}
        update |= {"specimen": self.entry.specimen, "tma_map": as_text(self.entry.tma_map or record.tma_map)}
        return record.model_copy(update=update)

    def _failure(self, cause: str) -> GradedFile:
        result = Result.blank(self.record.image, "failed", cause, model=self.options.model.info, settings=self.settings)
        return GradedFile([result])

    def _store_failure(self, graded: GradedFile, record: SlideRecord) -> Result:
        record = record if record.has_result else self._with_inputs(record)
        with suppress(OSError, GleasonError):
            save_failure(self.options.out, self.name, record, graded)
        return record.identify(graded.results[0])
