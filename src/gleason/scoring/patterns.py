"""Which pattern each place of a tumour has, and which patterns count in its score.

A place's pattern depends only on the tissue near it. The clinical rules count a higher pattern at any amount, which
holds for a pathologist's eye but not for a network's noise, so counting is a second step that leaves the map as it is.
Patterns are numbered here from 0, in the order of a class set's cancers.
"""

from dataclasses import dataclass

import cv2
import numpy as np

from gleason.geometry import CELL_MM2, MAP_MPP, Array
from gleason.thresholds import Thresholds

CLEAR = 0.9
"""From this probability on, the network is clear about a place's pattern."""

_CONTEXT_CELLS = round(136 / MAP_MPP)  # a pattern is an arrangement of glands, so it cannot change from cell to cell
_LARGE_SHARE = 0.3  # of a tumour: a score that left out so much would contradict its own map
_FIRM = 0.8  # in log-odds: how far the network could lean without changing a cell that is firmly of its pattern


@dataclass(frozen=True)
class TumourCells:
    """The cells of one tumour, or an even sample of them."""

    probabilities: Array
    """(patterns, cells), given that there is cancer."""
    cell_mm2: float = CELL_MM2

    @classmethod
    def of(cls, probabilities: Array, tumour: Array) -> "TumourCells":
        """The cells of the mask `tumour`, row by row. Each keeps its own probabilities only if they are clear."""
        patterns = [plane * tumour for plane in cv2.split(probabilities)[1:]]
        own = np.array([plane[tumour] for plane in patterns], np.float32)
        around = np.array([_local_mean(plane)[tumour] for plane in patterns], np.float32)
        is_clear = np.maximum(own[0], own[1:].sum(axis=0)) >= CLEAR * 255  # the lowest pattern, or above it
        chosen = np.where(is_clear, own, around) + 1e-3
        return cls(chosen / chosen.sum(axis=0))

    @property
    def mm2(self) -> float:
        return self.probabilities.shape[1] * self.cell_mm2

    def patterns(self, thresholds: Thresholds, lean: float = 0) -> Array:
        """Each cell's pattern, by steps: is it above the lowest, and if so is it above the next?

        So a cell that is torn between 4 and 5 is never given 3. `lean` is added to the log-odds of every step.
        """
        patterns = np.zeros(self.probabilities.shape[1], np.uint8)
        for step, own in enumerate(self.probabilities[:-1]):
            needed = thresholds.highest_probability if step else thresholds.higher_probability
            higher = self.probabilities[step + 1 :].sum(axis=0)
            patterns += (patterns == step) & (higher * np.exp(lean) * (1 - needed) > own * needed)
        return patterns

    def areas(self, patterns: Array) -> Array:
        """The mm² of each pattern."""
        return np.bincount(patterns, minlength=len(self.probabilities)) * self.cell_mm2

    def scored(self, thresholds: Thresholds, lean: float = 0) -> Array:
        """Each cell's pattern for the score: its own if that counts, and otherwise the nearest one that does.

        A pattern counts too if it lies between two that do. A share is of the cells that are firmly of a
        pattern, since those on the line between two fall to either.
        """
        lower, patterns, higher = (self.patterns(thresholds, lean + each) for each in (-_FIRM, 0, _FIRM))
        areas, smallest = self.areas(patterns), max(thresholds.pattern_mm2, CELL_MM2)
        # Where it is only unsure between 4 and 5, a cell is still firmly, or clearly, 4 or more.
        firm = self.areas(patterns[(lower == patterns) & ((higher == patterns) | (patterns > 0))])
        at_least = np.cumsum(self.probabilities[::-1], axis=0)[::-1]
        at_least[0] = self.probabilities[0]
        clear = self.areas(patterns[np.take_along_axis(at_least, patterns[None], axis=0)[0] >= CLEAR])
        counts = ((areas >= smallest) & (firm > thresholds.pattern_share * self.mm2)) | (clear >= smallest)
        counted = np.flatnonzero(counts | (areas >= min(areas.max(), _LARGE_SHARE * self.mm2))).tolist()
        return patterns.clip(counted[0], counted[-1])

    def sample(self, count: int) -> "TumourCells":
        """`count` cells that stand for all of them."""
        kept = np.linspace(0, self.probabilities.shape[1] - 1, count).round().astype(int)
        return TumourCells(self.probabilities[:, kept], self.mm2 / count)


def _local_mean(plane: Array) -> Array:
    return cv2.boxFilter(plane, cv2.CV_32F, (_CONTEXT_CELLS,) * 2, borderType=cv2.BORDER_CONSTANT)
