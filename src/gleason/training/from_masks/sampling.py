"""Which patches each epoch trains on, and which are kept for validation."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from gleason.errors import UsageError
from gleason.geometry import Array
from gleason.labels import BENIGN, CANCER
from gleason.training.from_masks.examples import Example
from gleason.training.from_masks.patches import Patch, balance_by_augmentation, centre_labelled_patches, tiled_patches
from gleason.training.recipe import Recipe

_FROZEN_VARIANTS = 2  # each distinct variant costs a pass through the encoder


class BalancedSampler:
    """Draws patches by class, then site, then patient, so that no large slide or large site dominates.

    Each choice is weighted by the square root of what it holds: a middle way between equal and by area.
    """

    def __init__(self, examples: Sequence[Example], benign_share: float) -> None:
        self._pools = [(example, value) for example in examples for value in example.areas]
        paths = [(value, example.entry.site, example.entry.patient) for example, value in self._pools]
        weights = _tempered(paths, np.array([example.areas[value] for example, value in self._pools], float))
        values = np.array([value for _, value in self._pools])
        weights[values == CANCER] /= 2  # it teaches nothing about patterns
        is_benign = values == BENIGN
        if is_benign.any() and not is_benign.all():
            weights[is_benign] *= benign_share / weights[is_benign].sum()
            weights[~is_benign] *= (1 - benign_share) / weights[~is_benign].sum()
        self._weights = weights / weights.sum()

    def draw(self, count: int, random: Generator) -> list[Patch]:
        pools = random.choice(len(self._pools), count, p=self._weights).tolist()
        patches = []
        for pool, position in zip(pools, random.random(count).tolist(), strict=True):
            example, value = self._pools[pool]
            centres = example.centres[value]
            patches.append(Patch(example, *centres[int(position * len(centres))].tolist()))
        return patches


@dataclass(frozen=True, eq=False)
class Plan:
    """Patches to ask a network about, and patches to train it on."""

    validation: Sequence[Patch] = ()
    pool: Sequence[Patch] = ()
    """Every patch that an epoch can hold, where that is known beforehand."""
    draw: Callable[[int], list[Patch]] | None = None
    """Gives an epoch by its number. Without it, each epoch is the pool as it stands."""

    def epoch(self, number: int) -> list[Patch]:
        """One epoch's patches in order. Every epoch has as many."""
        return self.draw(number) if self.draw else list(self.pool)

    def first(self, count: int) -> list[Patch]:
        """That many patches, from as many epochs as it takes."""
        return list(itertools.islice(itertools.chain.from_iterable(map(self.epoch, itertools.count())), count))


def list_patches(examples: Sequence[Example], recipe: Recipe) -> list[Patch]:
    """The papers' fixed patches. A limit per image keeps a run of neighbours from its middle."""
    patches, sizes = [], recipe.patches
    for example in examples:
        if recipe.task == "classification":
            cut = centre_labelled_patches(example, recipe.labels, sizes.mpp, sizes.patch, sizes.step, sizes.centre)
        else:
            cut = tiled_patches(example, sizes.side_um)
        limit = min(sizes.patches_per_image or len(cut), len(cut))
        patches += cut[(len(cut) - limit) // 2 :][:limit]
    return patches


def make_plan(train: Sequence[Example], validation: Sequence[Example], recipe: Recipe) -> Plan:
    if recipe.task == "classification" or recipe.patches.sampling == "tiled" or not (train and validation):
        return plan_from_patches(list_patches(train, recipe), list_patches(validation, recipe), recipe)
    sampler, held_out = (BalancedSampler(examples, recipe.patches.benign_share) for examples in (train, validation))
    count = _stated_epoch_length(recipe) or len(list_patches(train, recipe))
    watched = held_out.draw(recipe.patches.validation_patches, np.random.default_rng(0))
    return Plan(watched, draw=partial(_balanced_epoch, sampler, count, recipe))


def plan_from_patches(train: Sequence[Patch], validation: Sequence[Patch], recipe: Recipe) -> Plan:
    for part, patches in (("training", train), ("validation", validation)):
        if not patches:
            raise UsageError(f"no {part} image has labelled tissue of a class that this recipe can use")
    if recipe.task == "classification":
        train = balance_by_augmentation(train, _FROZEN_VARIANTS if recipe.network.frozen else None)
    kept = np.random.default_rng(0).permutation(len(validation))[: recipe.patches.validation_patches]
    watched = [validation[index] for index in sorted(kept)]
    return Plan(watched, train, partial(_shuffled_epoch, train, _stated_epoch_length(recipe) or len(train), recipe))


def _balanced_epoch(sampler: BalancedSampler, count: int, recipe: Recipe, number: int) -> list[Patch]:
    random = np.random.default_rng([recipe.seed, number])
    return _varied(sampler.draw(count, random), recipe, random)


def _shuffled_epoch(pool: Sequence[Patch], count: int, recipe: Recipe, number: int) -> list[Patch]:
    random = np.random.default_rng([recipe.seed, number])
    patches = [pool[index] for index in np.resize(random.permutation(len(pool)), count).tolist()]
    if recipe.network.frozen or (recipe.task == "classification" and recipe.augmentation.style != "strong"):
        return patches
    return _varied(patches, recipe, random)


def _stated_epoch_length(recipe: Recipe) -> int | None:
    steps = recipe.optimisation.steps_per_epoch
    return steps and steps * recipe.optimisation.batch


def _varied(patches: Sequence[Patch], recipe: Recipe, random: Generator) -> list[Patch]:
    """The patches, each with a seed for its pose, and some with another to paste on them."""
    seeds = random.integers(1, 1 << 62, len(patches)).tolist()
    pastes = (random.random(len(patches)) < recipe.augmentation.pasting).tolist()
    others = [patches[index] for index in random.permutation(len(patches)).tolist()]
    varied = []
    for patch, seed, is_pasted, other in zip(patches, seeds, pastes, others, strict=True):
        is_alike = patch.example.has_unmarked_cribriform == other.example.has_unmarked_cribriform
        varied.append(replace(patch, variant=seed, pasted=other if is_pasted and is_alike else None))
    return varied


def _tempered(paths: Sequence[tuple[object, ...]], sizes: Array) -> Array:
    """Weights for the leaves of a tree, where each node counts as the square root of the sum of its children."""
    weights = sizes
    for depth in range(len(paths[0]), 0, -1):
        totals: dict[tuple[object, ...], float] = defaultdict(float)
        for path, weight in zip(paths, weights, strict=True):
            totals[path[:depth]] += weight
        weights = weights / np.sqrt([totals[path[:depth]] for path in paths])
    return weights
