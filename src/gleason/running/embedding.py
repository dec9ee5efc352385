"""Writing a feature file for each slide of a cohort, once."""

import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from gleason.errors import NotGradableError, SlideError, UsageError
from gleason.features.embedding import embed_slide
from gleason.features.encoders import Encoder
from gleason.features.files import (
    SUFFIX,
    Origin,
    feature_files,
    features_folder,
    read_origin,
    rewrite_origin,
    write_features,
)
from gleason.files import checksum, content_id, file_stamp
from gleason.running.inputs import Input
from gleason.running.job import Job
from gleason.running.runner import Runner
from gleason.slides import open_slide
from gleason.slides.formats import stem_of
from gleason.threads import OnCount, OnProgress

_ID_MARK = "~"
"""Joins a slide's name to the start of its content id, where another slide has that name too."""


@dataclass(frozen=True)
class Embedded:
    """What became of one slide."""

    path: Path | None
    is_new: bool = False
    failure: str = ""


def embed_slides(
    inputs: Sequence[Input], out: Path, encoder: Encoder, runner: Runner, on_slides: OnCount = lambda done, total: None
) -> list[Embedded]:
    """The outcome for each input. A slide whose features are in `out` already is not embedded again."""
    folder = features_folder(out.absolute(), encoder.card)
    _require_same_encoder(folder, encoder)
    names = [stem_of(each.entry.image).lower() for each in inputs]
    uses = Counter(names)
    jobs = [_EmbeddingJob(each, folder, encoder, uses[name] > 1) for each, name in zip(inputs, names, strict=True)]
    return _without_superseded(folder, jobs, runner.run(jobs, on_slides))


def slide_names(features: Path) -> set[str]:
    """The names, without a suffix, that the slide of a feature file may have."""
    return {features.stem, re.sub(f"{_ID_MARK}[0-9a-f]{{12}}$", "", features.stem)}


def _require_same_encoder(folder: Path, encoder: Encoder) -> None:
    """One folder never mixes the features of two encoders."""
    first = next(filter(None, map(_origin_at, feature_files(folder))), None)
    if first and first.encoder.identity != encoder.card.identity:
        raise UsageError(
            f"{folder} holds features from other weights or options of this encoder; choose another folder for these"
        )


def _without_superseded(folder: Path, jobs: Sequence["_EmbeddingJob"], outcomes: Sequence[Embedded]) -> list[Embedded]:
    """The outcomes, once the features of each slide that was replaced have given way to those of its replacement.

    This waits until all jobs are done, since the old slide may only have moved, and be among them.
    """
    current = {job.place: each.path for job, each in zip(jobs, outcomes, strict=True) if each.path}
    in_use, names = {each.path for each in outcomes}, {job.plain_path.stem for job in jobs}
    renamed: dict[Path | None, Path] = {}
    for path in feature_files(folder):
        origin = _origin_at(path) if path not in in_use and slide_names(path) & names else None
        if not origin or origin.place not in current:
            continue
        successor = current[origin.place]
        if path.stem in names:
            renamed[successor] = successor.replace(path)
        else:
            path.unlink()
    return [replace(each, path=renamed.get(each.path, each.path)) for each in outcomes]


@dataclass(frozen=True)
class _EmbeddingJob(Job[Embedded]):
    slide: Input
    folder: Path
    encoder: Encoder
    shares_name: bool

    @property
    def network(self) -> Encoder:
        return self.encoder

    @property
    def plain_path(self) -> Path:
        return self.folder / f"{stem_of(self.slide.entry.image)}{SUFFIX}"

    @property
    def place(self) -> str:
        return checksum(str(self.slide.path))

    def earlier_outcome(self) -> Embedded | None:
        """Only if its features are known to be there without reading the slide."""
        origin = _origin_at(self.plain_path)
        if not (origin and origin.stamp and all(file.exists() for file in self.slide.files)):
            return None
        is_untouched = origin.stamp == file_stamp(*self.slide.files) and origin.place == self.place
        return Embedded(self.plain_path) if is_untouched and self._is_current(origin) else None

    def run(self, threads: int, on_progress: OnProgress | None) -> Embedded:
        stamp, content = file_stamp(*self.slide.files), content_id(*self.slide.files)
        path = self._path_for(content)
        origin = _origin_at(path)
        if origin and self._is_current(origin):
            if origin.place != self.place:  # or the next slide at its old path would pass for its replacement
                with suppress(OSError):  # features that cannot be changed cannot be replaced either
                    rewrite_origin(path, origin.model_copy(update={"place": self.place, "stamp": stamp}))
            return Embedded(path)
        with open_slide(self.slide.path, self.slide.entry.mpp) as slide:
            tiles = embed_slide(slide, self.encoder, threads, on_progress)
        if not len(tiles.features):
            raise NotGradableError("it has no H&E tissue that can be examined")
        write_features(path, tiles, content, stamp, self.place)
        return Embedded(path, is_new=True)

    def fail(self, cause: str) -> Embedded:
        return Embedded(None, failure=cause)

    def _path_for(self, content: str) -> Path:
        """The slide's own name, unless that is, or may become, another slide's."""
        own = self.plain_path.with_stem(f"{self.plain_path.stem}{_ID_MARK}{content[:12]}")
        if origin := _origin_at(self.plain_path):
            return self.plain_path if origin.content == content else own
        return own if self.shares_name or own.exists() else self.plain_path

    def _is_current(self, origin: Origin) -> bool:
        same_scale = origin.slide.given_mpp == self.slide.entry.mpp
        return same_scale and origin.encoder.identity == self.encoder.card.identity


def _origin_at(path: Path) -> Origin | None:
    """None for a file that is missing or damaged, which is then written anew. Another tool's is never replaced."""
    try:
        origin = read_origin(path)
    except SlideError:
        return None
    if origin is None:
        raise UsageError(f"{path.parent} holds features from another tool; choose another folder for these")
    return origin
