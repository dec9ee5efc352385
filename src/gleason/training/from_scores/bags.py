"""Bags of tiles, streamed from feature files in batches."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.data import default_collate

from gleason.datasets import Entry, scored_groups
from gleason.errors import UsageError
from gleason.features.files import read_vectors
from gleason.geometry import Array
from gleason.labels import PATTERNS
from gleason.scoring import BENIGN_SCORE, GradeGroupAlone, Score
from gleason.training.feed import Batch, Feed
from gleason.training.recipe import Recipe

_SHORTEST_EPOCH = 160  # bags
_SAMPLED_BAGS, _SAMPLED_TILES = 200, 5000


@dataclass(frozen=True, eq=False)
class TiledSlide:
    """All that training keeps in memory of one row of a manifest."""

    path: Path
    """Of its feature file."""
    neighbours: Array
    """(tiles, 8) indices."""
    allowed: Array
    """(tiles, classes): the classes that each tile may have. A tile that allows none is not labelled."""
    cribriform: Array
    """(tiles, 2), from `labels.cribriform_fits`."""
    score: Score | None
    """Its own, or the one that its mask or label implies."""
    fingerprint: str = ""
    """Changes with its features and their labels."""


@dataclass(frozen=True, eq=False)
class Bag:
    """A slide, or the slides of a part or a case, and what is known of them together."""

    entries: tuple[Entry, ...]
    slides: tuple[TiledSlide, ...]
    score: Score | None

    @property
    def is_cancer(self) -> bool:
        if self.score:
            return self.score.grade_group > 0
        return any(slide.allowed[:, 1:].any() for slide in self.slides)


def make_bags(entries: Sequence[Entry], slides: Mapping[Entry, TiledSlide]) -> list[Bag]:
    """A bag for each slide of which something is known, and for each scored part or case that says more than those."""
    bags = [
        Bag((entry,), (slides[entry],), slides[entry].score)
        for entry in entries
        if slides[entry].score or slides[entry].allowed.any()
    ]
    covered = {entry for entry in entries if slides[entry].score}
    for level in ("part", "case"):
        for group in scored_groups(entries, level):
            if not covered.issuperset(group.entries):
                bags.append(Bag(group.entries, tuple(slides[entry] for entry in group.entries), group.score))
                covered.update(group.entries)
    return bags


def sample_features(bags: Sequence[Bag], seed: int) -> Array:
    """A few thousand tiles from all over `bags`."""
    random = np.random.default_rng(seed)
    chosen = [bags[index] for index in random.permutation(len(bags))[:_SAMPLED_BAGS]]
    each = _SAMPLED_TILES // len(chosen)
    return np.concatenate([random.permutation(read_vectors(bag.slides[0].path))[:each] for bag in chosen])


class Draw(NamedTuple):
    bag: Bag
    seed: int
    """For the sample that is taken of a very large bag."""


class BagFeed(Feed[Draw]):
    """Batches of bags, half of them benign. Their inputs are those of `ScoreHead`, and their targets are:

    - `own` (bags, tiles): each bag's tiles, without the benign ones that are mixed into its inputs;
    - `allowed` and `cribriform`, as in `TiledSlide`;
    - `passed` and `asked` (bags, 5): the steps that a bag's Grade Group is above, and those that it is known for;
    - `primary` and `secondary` (bags, 3): 1 at that pattern of its score, if it has one.
    """

    def __init__(self, train: Sequence[Bag], validation: Sequence[Bag], recipe: Recipe) -> None:
        self.cancers, self.benign = [bag for bag in train if bag.is_cancer], [bag for bag in train if not bag.is_cancer]
        if not (self.cancers and self.benign):
            raise UsageError(
                f"training needs both benign slides and slides with cancer, but has {len(self.benign)} and "
                f"{len(self.cancers)} once some patients are held out; give each row a score, such as benign or 3+4"
            )
        self.validation = [Draw(bag, 0) for bag in validation]
        self.recipe = recipe

    def epoch(self, number: int) -> Sequence[Draw]:
        schedule, random = self.recipe.optimisation, np.random.default_rng([self.recipe.seed, number])
        count = max(len(self.cancers) + len(self.benign), _SHORTEST_EPOCH)
        if schedule.steps_per_epoch:
            count = schedule.steps_per_epoch * schedule.batch
        orders = [np.resize(random.permutation(len(kind)), count // 2) for kind in (self.cancers, self.benign)]
        bags = [bag for one, other in zip(*orders, strict=True) for bag in (self.cancers[one], self.benign[other])]
        seeds = random.integers(2**31, size=len(bags)).tolist()
        return [Draw(bag, seed) for bag, seed in zip(bags, seeds, strict=True)]

    def read(self, items: Sequence[Draw]) -> Batch:
        bags = [read_bag(bag, self.recipe.head.max_tiles, seed) for bag, seed in items]
        features, neighbours, allowed, cribriform = map(torch.from_numpy, _joined(bags))
        owners = torch.repeat_interleave(torch.tensor([len(bag.features) for bag in bags]))
        own = owners == torch.arange(len(bags))[:, None]
        targets = default_collate([_targets(bag) for bag, _ in items])
        return Batch((features, neighbours, own), targets | {"own": own, "allowed": allowed, "cribriform": cribriform})

    def augment(self, batch: Batch) -> Batch:
        """Join some bags with the batch's benign ones. Slides of pure cancer would else teach the head to average."""
        features, neighbours, own = batch.inputs
        benign_tiles = own[~batch.targets["passed"][:, 0]].any(dim=0)
        is_mixed = torch.rand((len(own), 1), device=own.device) < self.recipe.head.benign_mixing
        return Batch((features, neighbours, own | (is_mixed & benign_tiles)), batch.targets)


class Tiles(NamedTuple):
    features: Array
    neighbours: Array
    allowed: Array
    cribriform: Array


def read_bag(bag: Bag, limit: int | None = None, seed: int = 0) -> Tiles:
    """The tiles of a bag or, if there are more than `limit`, a sample of as many from all its slides."""
    total = sum(len(slide.allowed) for slide in bag.slides)
    parts = []
    for slide in bag.slides:
        tiles = Tiles(read_vectors(slide.path), slide.neighbours, slide.allowed, slide.cribriform)
        if limit and total > limit:
            tiles = _sampled(tiles, max(1, len(tiles.features) * limit // total), seed)
        parts.append(tiles)
    return parts[0] if len(parts) == 1 else _joined(parts)


def _sampled(tiles: Tiles, count: int, seed: int) -> Tiles:
    kept = np.random.default_rng(seed).permutation(len(tiles.features))[:count]
    new_index = np.full(len(tiles.features), -1)
    new_index[kept] = np.arange(count)
    neighbours = new_index[tiles.neighbours[kept]]
    neighbours = np.where(neighbours < 0, np.arange(count)[:, None], neighbours)
    return Tiles(tiles.features[kept], neighbours, tiles.allowed[kept], tiles.cribriform[kept])


def _joined(parts: Sequence[Tiles]) -> Tiles:
    starts = np.cumsum([0, *(len(part.features) for part in parts[:-1])])
    return Tiles(
        np.concatenate([part.features for part in parts]),
        np.concatenate([part.neighbours + start for part, start in zip(parts, starts, strict=True)]),
        np.concatenate([part.allowed for part in parts]),
        np.concatenate([part.cribriform for part in parts]),
    )


def _targets(bag: Bag) -> dict[str, Array]:
    """A bag's row of each target that has one for every bag."""
    steps, score = np.arange(5), bag.score or BENIGN_SCORE
    named = BENIGN_SCORE if isinstance(score, GradeGroupAlone) else score
    if bag.score:
        passed, asked = steps < score.grade_group, steps <= score.grade_group
    else:
        passed = asked = (steps == 0) & bag.is_cancer  # its labels say at most that it holds some cancer
    primary, secondary = (np.equal(PATTERNS, each).astype(np.float32) for each in (named.primary, named.secondary))
    return {"primary": primary, "secondary": secondary, "passed": passed, "asked": asked}
