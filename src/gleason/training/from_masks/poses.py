"""How a training patch lies on its slide, and the borders that are drawn through it."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.random import Generator

from gleason.geometry import Array
from gleason.labels import GLASS
from gleason.training.recipe import Augmentation


@dataclass(frozen=True)
class Pose:
    """Places on the slide are (across, down), in sides of the patch, from its unshifted centre."""

    degrees: float = 0
    zoom: float = 1
    """Above 1, the patch takes in more of the slide."""
    mirrored: bool = False
    shift: tuple[float, float] = (0, 0)

    @cached_property
    def matrix(self) -> Array:
        cos, sin = math.cos(math.radians(self.degrees)), math.sin(math.radians(self.degrees))
        return self.zoom * np.array([[cos, -sin], [sin, cos]]) * (-1 if self.mirrored else 1, 1)

    @property
    def reach(self) -> float:
        """How far across or down the slide the patch extends."""
        return np.abs(self.matrix[0]).sum() / 2 + max(map(abs, self.shift))

    def places(self, size: int) -> Array:
        """The place of each of the patch's `size`² cells."""
        steps = (np.arange(size) + 0.5) / size - 0.5
        return steps[:, None, None] * self.matrix[:, 1] + steps[:, None] * self.matrix[:, 0] + self.shift

    def cells_at(self, places: Array, size: int) -> Array:
        """The flat index of the cell, among the patch's `size`², that shows each place; -1 where none does."""
        cells = np.floor(((places - self.shift) @ np.linalg.inv(self.matrix).T + 0.5) * size).astype(np.int64)
        columns, rows = cells[..., 0], cells[..., 1]
        is_inside = (columns >= 0) & (columns < size) & (rows >= 0) & (rows < size)
        return np.where(is_inside, rows * size + columns, -1)


def random_pose(settings: Augmentation, random: Generator) -> Pose:
    if settings.style == "none":
        return Pose()
    if settings.style == "rotate-shift":  # the classification paper's
        return Pose(degrees=random.uniform(-10, 10), shift=(0, random.uniform(-0.1, 0.1)))
    degrees = random.uniform(0, 360) if random.random() < 0.5 else 90 * int(random.integers(4))
    zoom = random.uniform(0.45, 0.8) if random.random() < settings.wrong_scale else math.exp(random.uniform(-0.2, 0.2))
    shift = (random.uniform(-settings.shift, settings.shift), random.uniform(-settings.shift, settings.shift))
    return Pose(degrees, zoom, random.random() < 0.5, shift)


def beyond_border(places: Array, random: Generator) -> Array:
    """Which `places` lie past a random, wavy line."""
    turned = places @ Pose(random.uniform(0, 360)).matrix
    across, along = turned[..., 0], turned[..., 1]
    wave = random.uniform(0, 0.12) * np.sin(along * random.uniform(4, 14) + random.uniform(0, 2 * math.pi))
    return across > random.uniform(0, 0.25) + wave


def cut_edges(pixels: Array, truth: Array, random: Generator) -> None:
    """Turn some sides of a patch to glass, in place, so that every class meets edges of tissue."""
    if random.random() < 0.4:
        for turns in random.integers(4, size=random.integers(1, 3)).tolist():
            share = random.uniform(0.05, 0.35)
            np.rot90(pixels, turns)[: round(share * len(pixels))] = 255
            np.rot90(truth, turns)[: round(share * len(truth))] = GLASS
