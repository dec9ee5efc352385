"""Training a head on a frozen encoder's features, from scores and from any masks or labels beside them."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch

from gleason.datasets import Entry, Split
from gleason.datasets.tables.rows import write_table
from gleason.errors import SlideError, UsageError
from gleason.features.card import EncoderCard
from gleason.features.encoders import ENCODER_GRAPHS, Encoder, FetchedEncoder, ForeignEncoder
from gleason.features.files import is_feature_file, read_features
from gleason.features.presets import find_preset
from gleason.features.tiles import TileFeatures, check_features, find_neighbours
from gleason.files import StrPath, checksum
from gleason.geometry import Array
from gleason.inference.tiling import Tiling
from gleason.models import Bundle, FeatureModel, Model, encoder_of, load_bundle
from gleason.models.bundle import FLOAT_GRAPH, RECIPE, WEIGHTS
from gleason.models.encoders import BundledEncoder
from gleason.results import ModelInfo
from gleason.scoring.likelihood import recalibrated
from gleason.threads import OnStage, map_in_threads, usable_cpus
from gleason.training.bundles import write_bundle
from gleason.training.encoders.opening import EncoderChoice
from gleason.training.from_scores.bags import Bag, BagFeed, TiledSlide, make_bags, read_bag, sample_features
from gleason.training.from_scores.sources import find_features, make_features, usable_rows
from gleason.training.from_scores.tile_labels import CLASSES, label_tiles
from gleason.training.loop import Run, fit
from gleason.training.method import Method, TrainedModel, load_weights, stored_weights, with_cribriform
from gleason.training.networks.novelty import MahalanobisDistance, inherited_distances
from gleason.training.networks.score_head import ScoreHead, export_head
from gleason.training.objectives.scores import score_objectives
from gleason.training.recipe import Recipe

_UNUSED_GROUPS = ("network", "patches", "augmentation", "objective")

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class TrainedHead(TrainedModel):
    head: ScoreHead
    recipe: Recipe
    encoder: Encoder
    sample: Array
    """Features of the tissue that it trained on."""
    start: Bundle | None
    ancestor: Bundle | None

    def save(self, folder: Path, seen: Sequence[Entry], judges: Sequence[Self]) -> Bundle:
        recipe, encoder, start = self.recipe, self.encoder, self.start
        inherited = inherited_distances(start) if start and start.card.encoder else []
        limit = start.card.novelty_limit if start and inherited else None
        files = {
            FLOAT_GRAPH: export_head(self.head, inherited[0] if inherited else MahalanobisDistance.fitted(self.sample)),
            WEIGHTS: stored_weights(self.head),
            RECIPE: recipe.model_dump_json(indent=2, exclude=set(_UNUSED_GROUPS)).encode(),
        }
        if isinstance(encoder, BundledEncoder):  # small, and a later release may ship another
            files |= {name: encoder.graph(device) for device, name in ENCODER_GRAPHS.items()}
        return write_bundle(
            folder,
            files,
            ModelInfo(
                name=recipe.name, task=recipe.task, calls_cribriform=bool(recipe.cribriform), novelty_limit=limit
            ),
            licence=recipe.licence,
            credit=recipe.credit,
            seen=seen,
            start=self.ancestor,
            architecture=recipe.head.model_dump(mode="json"),
            tiling=encoder.card.tiling,
            encoder=encoder.card,
        )


class FromScores(Method):
    reports_validation = True

    def __init__(
        self,
        entries: Sequence[Entry],
        recipe: Recipe,
        start: Bundle | None,
        folder: Path,
        on_progress: OnStage,
        choice: EncoderChoice | None = None,
        features: StrPath | None = None,
    ) -> None:
        """Finds each row's features in `features`. Given an encoder, or no folder, it makes those that are missing."""
        _check_recipe(recipe)
        self.start, self.on_progress = start, on_progress
        if start and choice:
            raise UsageError("--from takes that bundle's own encoder, so it cannot go with --encoder")
        encoder = None
        if features is not None and not choice:
            self.rows = find_features(entries, Path(features), partial(on_progress, "Finding features"))
        elif not choice and all(is_feature_file(entry.image) for entry in entries):
            self.rows = usable_rows(entries, {entry: entry for entry in entries}, {})
        else:
            encoder = encoder_of(start) if start else (choice or EncoderChoice()).open(device=None)
            kept_in = Path(features or folder / "features")
            self.rows = make_features(entries, kept_in, encoder, partial(on_progress, "Embedding"))
        if not self.rows:
            raise UsageError("no row of the manifest has features to train on")
        if encoder is None:
            first = next(iter(self.rows.values()))
            encoder = encoder_of(start) if start else _encoder_behind(read_features(first.image, first.mpp))
        self.encoder = encoder
        self.ancestor = load_bundle(encoder.folder) if isinstance(encoder, BundledEncoder) else start
        self.entries, on_slide = list(self.rows), partial(on_progress, "Reading features")
        slides = map_in_threads(self._read_slide, self.entries, usable_cpus(), on_slide)
        self.slides = dict(zip(self.entries, slides, strict=True))
        self.recipe = with_cribriform(recipe, start, [slide.cribriform for slide in slides])
        described = (
            f"{replace(entry, image=Path(), masks=())} {slide.fingerprint}" for entry, slide in self.slides.items()
        )
        self.data_id = checksum(f"{encoder.card.identity} {' '.join(described)}")

    def fit(self, split: Split, run: Run) -> TrainedHead:
        train = make_bags(split.train, self.slides)
        feed = BagFeed(train, make_bags(split.validation, self.slides), self.recipe)
        sample = sample_features(train, self.recipe.seed)
        torch.manual_seed(self.recipe.seed)
        head = ScoreHead(torch.from_numpy(sample), self.recipe.head, self.recipe.outputs)
        if self.start and self.start.card.encoder:
            load_weights(head, self.start, self.recipe)
        fit(head, feed, score_objectives(self.recipe), self.recipe.optimisation, run)
        return TrainedHead(head.cpu(), self.recipe, self.encoder, sample, self.start, self.ancestor)

    def graded_as(self, entry: Entry) -> Entry:
        return self.rows[entry]

    def write_notes(self, folder: Path, final: Model, held_out: Sequence[tuple[Model, Sequence[Entry]]]) -> None:
        """List the scores that the model disputes most. Many are slips in the manifest, and worth a second look."""
        judged = [(bag, model, True) for model, entries in held_out for bag in make_bags(entries, self.slides)]
        unseen = {entry for _, entries in held_out for entry in entries}
        seen = [entry for entry in self.entries if entry not in unseen]
        judged += [(bag, final, False) for bag in make_bags(seen, self.slides)]
        scored = [(bag, model, is_held_out) for bag, model, is_held_out in judged if bag.score]
        on_bag = partial(self.on_progress, "Looking for disputed scores")
        if rows := map_in_threads(lambda each: _dispute(*each), scored, usable_cpus(), on_bag):
            write_table(folder / "disputed.csv", sorted(rows, key=lambda row: -row["groups_apart"]))

    def _read_slide(self, entry: Entry) -> TiledSlide:
        row = self.rows[entry]
        try:
            tiles = read_features(row.image, row.mpp)
            check_features(tiles, self.encoder.card)
        except SlideError as error:
            raise UsageError(f"the features of {entry.image} cannot be trained on: {error}") from error
        allowed, fits, score = label_tiles(entry, tiles)
        fingerprint = checksum(tiles.features[:, 0].tobytes() + allowed.tobytes() + fits.tobytes())
        return TiledSlide(row.image, find_neighbours(tiles).astype(np.int32), allowed, fits, score, fingerprint)


def _check_recipe(recipe: Recipe) -> None:
    if recipe.classes != CLASSES.name:
        raise UsageError(f"a head that learns from scores has the classes {CLASSES.name!r}, not {recipe.classes!r}")
    unused = [key for group in _UNUSED_GROUPS for key in getattr(recipe, group).model_dump(exclude_defaults=True)]
    if unused:
        _log.warning("A head on a frozen encoder has no use for %s; see --encoder-option.", ", ".join(unused))


def _encoder_behind(tiles: TileFeatures) -> Encoder:
    """The encoder that made these features, as far as they tell."""
    card = tiles.encoder
    if card is None:
        preset = find_preset(tiles.encoder_name)
        card = EncoderCard(
            name=tiles.encoder_name,
            source="features",
            tiling=Tiling.fixed(tiles.nominal_tile_um / 224, 224),  # only a tile's side in µm is known, and used
            width=tiles.features.shape[1],
            terms=preset.terms if preset else "Not stated",
        )
        return ForeignEncoder(card, "cpu")
    if card.source == "pretrained":
        return FetchedEncoder(card, "cpu")
    built_in = encoder_of(load_bundle())
    if built_in.card.identity != card.identity:
        raise UsageError(f"these features are from the bundle {card.name}; give its folder with --encoder as well")
    return built_in


def _dispute(bag: Bag, model: Model, is_held_out: bool) -> dict[str, Any]:
    """How far a model's answer is from a bag's score."""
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
