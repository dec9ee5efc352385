"""Training a classifier's last layer alone, on the stored outputs of its frozen encoder."""

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing
from functools import cache
from pathlib import Path

import numpy as np
import torch

from gleason.errors import GleasonError
from gleason.files import checksum, content_id
from gleason.geometry import Array
from gleason.threads import OnCount
from gleason.training.devices import accelerator
from gleason.training.feed import Batch, Feed, load_batches, validation_requests
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.patches import Patch
from gleason.training.from_masks.sampling import Plan
from gleason.training.networks import Classifier
from gleason.training.recipe import Recipe

_ENCODING_BATCH = 16


class FeatureFeed(Feed[Patch]):
    """A plan's patches as feature vectors. The file `store` keeps them for other folds and later runs."""

    def __init__(self, plan: Plan, recipe: Recipe, network: Classifier, store: Path, on_patch: OnCount) -> None:
        self.plan, self.validation, self.recipe = plan, plan.validation, recipe
        with accelerator().main_process_first():
            try:
                self._vectors = _stored_features([*plan.pool, *plan.validation], recipe, network, store, on_patch)
            except sqlite3.DatabaseError as error:
                raise GleasonError(f"{store}: {error}; free some space, or delete this cache") from error

    def epoch(self, number: int) -> Sequence[Patch]:
        return self.plan.epoch(number)

    def read(self, items: Sequence[Patch]) -> Batch:
        vectors = torch.from_numpy(np.stack([self._vectors[patch] for patch in items]))
        truths = np.stack([patch.truth(self.recipe.labels) for patch in items])
        fits = np.stack([patch.example.cribriform_fits(truth) for patch, truth in zip(items, truths, strict=True)])
        targets = {"allowed": self.recipe.labels.allowed[truths], "cribriform": fits}
        return Batch((vectors,), {name: torch.from_numpy(values) for name, values in targets.items()})


def _stored_features(
    patches: Sequence[Patch], recipe: Recipe, network: Classifier, store: Path, on_patch: OnCount
) -> dict[Patch, Array]:
    """Each patch's features. Those that the store lacks are computed and added to it first."""
    keys = _keys(patches, recipe, network)
    store.parent.mkdir(parents=True, exist_ok=True)
    with closing(sqlite3.connect(store)) as database:
        database.execute("CREATE TABLE IF NOT EXISTS features (patch TEXT PRIMARY KEY, vector BLOB)")
        query = "SELECT vector FROM features WHERE patch = ?"
        stored = {patch: row[0] for patch, key in keys.items() for row in database.execute(query, [key])}
        for batch, vectors in _encode([patch for patch in keys if patch not in stored], recipe, network):
            stored.update(zip(batch, map(bytes, vectors), strict=True))
            with database:
                rows = [(keys[patch], stored[patch]) for patch in batch]
                database.executemany("INSERT OR REPLACE INTO features VALUES (?, ?)", rows)
            on_patch(len(stored), len(keys))
    return {patch: np.frombuffer(vector, np.float32) for patch, vector in stored.items()}


def _keys(patches: Sequence[Patch], recipe: Recipe, network: Classifier) -> dict[Patch, str]:
    """For each patch, a name that changes with anything that its features depend on."""
    weights = sum(float(weight.detach().cpu().double().abs().sum()) for weight in network.encoder.parameters())
    encoder = checksum(
        f"{recipe.network.backbone} {weights:.6e} {network.input_size} {recipe.patches.side_um} {recipe.augmentation}"
    )
    image_id, keys = cache(content_id), {}
    for patch in patches:
        entry = patch.example.entry
        keys[patch] = f"{encoder[:16]} {image_id(entry.image)} {entry.mpp} {patch.x} {patch.y} {patch.variant}"
    return keys


def _encode(patches: Sequence[Patch], recipe: Recipe, network: Classifier) -> Iterator[tuple[list[Patch], Array]]:
    """Batches of the patches, each with its features. Only variants are augmented."""
    machine = accelerator()
    network.eval().to(machine.device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    for is_variant in (False, True):
        chosen = [patch for patch in patches if bool(patch.variant) == is_variant]
        feed = PatchFeed(Plan(chosen), recipe, network.input_size)
        requests = validation_requests(feed, _ENCODING_BATCH)
        for request, batch in zip(requests, load_batches(feed, requests), strict=True):
            batch = batch.to(machine.device)
            (pixels,) = (feed.augment(batch) if is_variant else batch).inputs
            with torch.no_grad(), machine.autocast():
                vectors = network.encode(pixels).float().cpu().numpy()
            yield [chosen[position] for position in request.positions], vectors
