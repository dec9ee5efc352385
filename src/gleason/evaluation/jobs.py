"""Observing many images through the runner. Each is kept as it finishes, so that a run can resume."""

import json
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from gleason.datasets import Entry
from gleason.evaluation.observations import Observation, observe
from gleason.features.files import is_feature_file
from gleason.files import atomic, checksum, content_id, file_stamp
from gleason.models import Model
from gleason.results import Settings
from gleason.running.job import Job
from gleason.running.runner import OnSlides, Runner
from gleason.scoring import parse_score
from gleason.slides import files_by_slide
from gleason.threads import OnProgress
from gleason.version import __version__

_PLAIN_FIELDS = ("call", "cancer_probability", "grade_group", "needs_review", "suspicious", "contradiction")
_ARRAY_FIELDS = ("probabilities", "pixels")


def observe_all(
    entries: Sequence[Entry], model: Model, settings: Settings, runner: Runner, folder: Path, on_images: OnSlides
) -> list[Observation]:
    """An observation for each entry. Only what is new, changed or failed is graded; the rest is in `folder`."""
    files_of, jobs = files_by_slide(entry.image for entry in entries), []
    for entry in entries:
        masks = tuple(mask and mask.absolute() for mask in entry.masks)
        anywhere = replace(entry, image=entry.image.absolute(), masks=masks)
        jobs.append(_Job(anywhere, (*files_of[entry.image], *filter(None, masks)), model, settings, folder.absolute()))
    return [replace(each, entry=entry) for entry, each in zip(entries, runner.run(jobs, on_images), strict=True)]


def with_pictures(observation: Observation) -> Observation:
    """Pictures stay on disk until they are asked for, since a report shows few."""
    if observation.kept_in is None:
        return observation
    with np.load(observation.kept_in) as kept:
        pictures = tuple(kept[name].tobytes() for name in sorted(kept) if name.startswith("picture"))
    return replace(observation, pictures=pictures)


@dataclass(frozen=True)
class _Job(Job[Observation]):
    entry: Entry
    files: tuple[Path, ...]
    model: Model
    settings: Settings
    folder: Path

    @property
    def network(self) -> Model:
        return self.model

    @property
    def reads_pixels(self) -> bool:
        return not is_feature_file(self.entry.image)

    def earlier_outcome(self) -> Observation | None:
        try:
            with np.load(self._path) as kept:
                facts = json.loads(kept["facts"].tobytes())
                arrays = {name: kept[name] for name in _ARRAY_FIELDS if name in kept}
            if facts["contents"] != self._contents(dict(zip(facts["stamps"], facts["contents"], strict=True))):
                return None
            return Observation(
                self.entry,
                score=parse_score(facts["score"]) if facts["score"] else None,
                raters={(first, second): np.array(confusion) for first, second, confusion in facts["raters"]},
                kept_in=self._path,
                **{name: facts[name] for name in _PLAIN_FIELDS},
                **arrays,
            )
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def run(self, threads: int, on_progress: OnProgress | None) -> Observation:
        facts: dict[str, object] = {"stamps": list(map(file_stamp, self.files)), "contents": self._contents({})}
        observation = observe(self.entry, self.model, self.settings, threads)
        if observation.failure:
            return observation
        facts |= {name: getattr(observation, name) for name in _PLAIN_FIELDS} | {"score": str(observation.score or "")}
        facts["raters"] = [(*pair, confusion.tolist()) for pair, confusion in observation.raters.items()]
        arrays = {name: array for name in _ARRAY_FIELDS if (array := getattr(observation, name)) is not None}
        for number, jpeg in enumerate(observation.pictures):
            arrays[f"picture_{number}"] = np.frombuffer(jpeg, np.uint8)
        with atomic(self._path) as scratch:
            np.savez(scratch, facts=np.frombuffer(json.dumps(facts).encode(), np.uint8), **arrays)
        return replace(observation, pictures=(), kept_in=self._path)

    def fail(self, cause: str) -> Observation:
        return Observation(self.entry, failure=cause)

    def _contents(self, known: dict[str, str]) -> list[str]:
        return [content_id(file, known=known) for file in self.files]  # in order: two raters' masks may be swapped

    @property
    def _path(self) -> Path:
        """The same for as long as the row, the model and the settings are."""
        row = replace(self.entry, patient="", case="", part="", site="", split="", rater_scores=())
        model = f"{self.model.info!r} {self.model.graph_checksum} {self.model.device}"
        return self.folder / f"{checksum(f'{row!r} {model} {self.settings!r} {__version__}')[:32]}.npz"
