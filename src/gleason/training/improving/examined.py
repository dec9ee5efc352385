"""Grading and embedding each slide once with the starting model. Every candidate works from what that stores."""

import logging
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from gleason.cohort.run import grade_cohort
from gleason.cohort.storage import load_result
from gleason.datasets import Entry, write_manifest
from gleason.errors import UsageError
from gleason.features.files import read_features
from gleason.features.tiles import blend_tiles
from gleason.geometry import Array, values_at
from gleason.models import Bundle, encoder_of
from gleason.models.pixel_model import shifted, shifts_of
from gleason.results import Examination, ModelInfo
from gleason.threads import OnStage
from gleason.training.from_scores.sources import make_features

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class StoredSlide:
    result: Path
    features: Path | None
    """None if the model gives only probabilities."""

    def examination(self, model: ModelInfo, layer: Array | None = None) -> Examination:
        """With a `layer`, nearly what the network would give if that were added to it."""
        maps = load_result(self.result).maps
        assert maps
        found = replace(maps.examination, model=model)
        if layer is not None and self.features:
            tiles = read_features(self.features)
            shifts = values_at(blend_tiles(tiles, shifts_of(tiles.features, layer)), found.examined)
            cells = values_at(found.probabilities, found.examined) / np.float32(255)
            found.probabilities[found.examined] = shifted(cells, shifts) * 255 + 0.5
        return found


def examine_all(entries: Sequence[Entry], start: Bundle, run: Path, on_progress: OnStage) -> dict[Entry, StoredSlide]:
    """Those that can be graded. A rerun resumes."""
    rows: dict[Entry, Entry] = {}
    with suppress(UsageError):
        rows = make_features(entries, run / "features", encoder_of(start), partial(on_progress, "Embedding"))
    features = {entry.image: row.image for entry, row in rows.items()}
    graded = {entry: features.get(entry.image, entry.image) if start.card.encoder else entry.image for entry in entries}
    # A manifest that gives a part has the last word on scale, so none stays from an earlier run.
    write_manifest(run / "graded.csv", [Entry(image, mpp=entry.mpp, part="all") for entry, image in graded.items()])
    on_slide = partial(on_progress, "Examining")
    results = grade_cohort(run / "graded.csv", run / "graded", model=start.folder, on_progress=on_slide)
    slides = {}
    for entry, (folder, result) in zip(entries, results.items(), strict=True):
        if result.status == "graded":
            slides[entry] = StoredSlide(run / "graded" / folder, features.get(entry.image))
        else:
            _log.warning("Left out: %s: %s", entry.image, result.message)
    return slides
