"""Listing the scores that a model disputes most. Many are slips in the manifest, and worth a second look."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gleason.datasets.tables.rows import write_table
from gleason.models import FeatureModel, Model
from gleason.scoring.ordinal import recalibrated
from gleason.threads import OnCount, map_in_threads, usable_cpus
from gleason.training.from_scores.bags import Bag, read_bag

DISPUTED = "disputed.csv"


def write_disputes(folder: Path, judged: Sequence[tuple[Bag, Model, bool]], on_bag: OnCount) -> None:
    """A row for each bag, by the model that comes with it, and whether that model was trained without it."""
    rows = map_in_threads(lambda each: _row(*each), [each for each in judged if each[0].score], usable_cpus(), on_bag)
    if rows:
        write_table(folder / DISPUTED, sorted(rows, key=lambda row: -float(str(row["groups_apart"]))))


def _row(bag: Bag, model: Model, is_held_out: bool) -> dict[str, object]:
    assert bag.score and isinstance(model, FeatureModel)
    tiles = read_bag(bag)
    verdict = model.judge(tiles.features, tiles.neighbours.astype(np.int64))
    groups, given = np.array(recalibrated(verdict.groups.tolist(), model.info.certainty)), bag.score.grade_group
    return {
        "image": "; ".join(str(entry.image) for entry in bag.entries),
        "patient": bag.entries[0].patient,
        "site": bag.entries[0].site,
        "given_score": str(bag.score),
        "given_group": given,
        "model_group": int(1 + groups[1:].argmax()) if groups[0] <= 0.5 else 0,
        "probability_of_given": round(float(groups[given]), 3),
        "groups_apart": round(float(groups @ np.abs(np.arange(len(groups)) - given)), 2),
        "held_out": "yes" if is_held_out else "no",
    }
