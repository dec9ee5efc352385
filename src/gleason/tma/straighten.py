"""Undoing the rotation, stretch and bow that a section takes on between the block and the glass."""

from dataclasses import dataclass
from itertools import product

import numpy as np

from gleason.geometry import Array

# In pitches:
_IN_LINE = 0.24  # how far to the side the next core of a row or column may lie
_ADJACENT = (0.65, 1.6)  # how far away it is
_REACHES = (2.4, 2.4, 4.5)  # near neighbours give the rough shape, and far ones refine it
_STAGGERS = (0, 0.5)

_TILTS = np.linspace(-0.2, 0.2, 9)  # the slope of a line at its middle
_BOWS = np.linspace(-0.5, 0.5, 11)  # how much steeper it is at its end
_STIFFNESS = np.array([0.001, 0.02, 0.2, 0.1, 0.2])  # against each of `_bend_terms`, so that few cores bend little


@dataclass(frozen=True)
class Straightening:
    """Converts between points on the slide and a frame, measured in pitches, where rows and columns are straight."""

    origin: Array
    axes: Array
    """One pitch along a row, and one down a column."""
    extent: Array
    """Half the array's width and height, in pitches."""
    bends: Array
    """Weights of `_bend_terms`: for the x of the columns, then for the y of the rows."""

    @property
    def pitch(self) -> float:
        return float(np.linalg.norm(self.axes[0]))

    def from_slide(self, points: Array) -> Array:
        upright = (points - self.origin) @ np.linalg.inv(self.axes)
        return upright - self._bend(upright)

    def to_slide(self, straight: Array) -> Array:
        upright = straight
        for _ in range(6):  # the bend is gentle, so this converges quickly
            upright = straight + self._bend(upright)
        return upright @ self.axes + self.origin

    def _bend(self, upright: Array) -> Array:
        return np.stack([_bend_terms(upright / self.extent, axis) @ self.bends[axis] for axis in (0, 1)], axis=-1)


def straighten(centres: Array, radius: float) -> list[Straightening]:
    """Two changes of frame that line up each core with its neighbours: one that bends, and one that only tilts.

    Where cores are few, a bend can follow chance, so the second is its check.
    """
    pitch, angle = _pitch_and_angle(centres) if len(centres) > 1 else (2 * radius, 0.0)
    axes = pitch * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
    origin = centres.mean(axis=0)
    upright = (centres - origin) @ np.linalg.inv(axes)
    extent = np.maximum(np.abs(upright).max(axis=0), 2)
    return [
        Straightening(origin, axes, extent, np.array([_fit_bend(upright, extent, axis, may_bend) for axis in (0, 1)]))
        for may_bend in (True, False)
    ]


def _pitch_and_angle(centres: Array) -> tuple[float, float]:
    """The usual distance between neighbours, and the rotation of the array in radians."""
    steps = centres[:, None] - centres
    lengths = np.linalg.norm(steps, axis=2)
    np.fill_diagonal(lengths, np.inf)
    pitch = float(np.median(lengths[lengths < 1.3 * np.percentile(lengths.min(axis=1), 40)]))
    near = steps[np.triu(lengths < max(_REACHES) * pitch)] / pitch
    angles = np.radians(np.arange(-44, 46, 2))
    along = near @ [np.cos(angles), np.sin(angles)]
    across = near @ [-np.sin(angles), np.cos(angles)]
    support = _closeness(np.minimum(np.abs(along), np.abs(across))).sum(axis=0)
    # Cores also line up diagonally, above all when they are staggered: the rows are the lines nearer to level.
    return pitch, float(angles[(support * np.cos(1.5 * angles)).argmax()])


def _closeness(sideways: Array) -> Array:
    """1 for two cores that are exactly in line, falling to nearly 0 at `_IN_LINE`."""
    return np.exp(-((1.6 * sideways / _IN_LINE) ** 2))


def _fit_bend(upright: Array, extent: Array, axis: int, may_bend: bool) -> Array:
    """Weights of `_bend_terms` that give the cores of each line one coordinate on `axis`."""
    offsets = upright[:, None] - upright
    first, second = np.nonzero((offsets[..., 1 - axis] > _ADJACENT[0]) & (np.abs(offsets) < max(_REACHES)).all(axis=2))
    apart, sideways = offsets[first, second, 1 - axis], offsets[first, second, axis]
    terms = _bend_terms(upright / extent, axis)
    if not may_bend:
        terms[:, 1:] = 0
    changes = terms[first] - terms[second]
    is_adjacent = (apart < _ADJACENT[1]) & (np.abs(sideways) < _ADJACENT[1])
    weights, stagger = _rough_bend(changes[is_adjacent], sideways[is_adjacent], extent[1 - axis])
    for reach in _REACHES:
        remaining = sideways - changes @ weights
        intended = np.where(is_adjacent, stagger * np.sign(remaining), 0)
        in_line = (apart < reach) & (np.abs(remaining - intended) < _IN_LINE)
        used = changes[in_line]
        weights = np.linalg.solve(used.T @ used + np.diag(_STIFFNESS), used.T @ (sideways - intended)[in_line])
    return weights


def _rough_bend(changes: Array, sideways: Array, half_length: float) -> tuple[Array, float]:
    """The tilt and bow, as weights, and the stagger that explain most pairs of adjacent cores.

    Least squares alone could settle on the diagonals.
    """
    slopes = np.array(list(product(_TILTS, _BOWS)))
    trials = np.pad(slopes * (half_length, half_length / 2), ((0, 0), (0, len(_STIFFNESS) - 2)))
    remaining = np.abs(sideways - trials @ changes.T)
    # A staggered core has two neighbours in the next line, where another has one.
    explained = np.array([_closeness(remaining - each).sum(axis=1) / (2 if each else 1) for each in _STAGGERS])
    explained -= 2 * np.abs(slopes).sum(axis=1)  # where few cores decide, stay straight
    stagger, trial = np.unravel_index(explained.argmax(), explained.shape)
    return trials[trial], _STAGGERS[stagger]


def _bend_terms(scaled: Array, axis: int) -> Array:
    """The shapes that a line can take: a tilt, a bow, an S, and a tilt and a bow that change from line to line."""
    held = scaled.clip(-1.5, 1.5)  # far from the cores, a polynomial says nothing
    across, along = held[..., axis], held[..., 1 - axis]
    return np.stack([along, along**2, along**3, along * across, along**2 * across], axis=-1)
