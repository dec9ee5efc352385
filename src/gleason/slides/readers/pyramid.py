"""Working out how much a pyramid's levels are reduced. Their sizes alone mislead if they are padded to whole tiles."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from gleason.slides.source import PLAUSIBLE_MPP, Level

SAME_SCALE = 1.2
"""Two images whose pixels differ in size by less than this factor are not levels of one another."""

_USUAL_STEPS = (2, 3, 4, 8, 16, 32)
_SPACING_ERROR = 0.01


class PossibleLevel(NamedTuple):
    """An image that may be a level."""

    level: Level
    mpp: float | None
    """The width of a pixel that it states itself."""
    is_tiled: bool = True

    @property
    def may_be_padded(self) -> bool:
        level = self.level
        return self.is_tiled and level.width % level.tile_width == level.height % level.tile_height == 0

    def true_sizes(self) -> list[tuple[int, int]]:
        """The least and the most that its width, and its height, can be without padding."""
        level = self.level
        sides = ((level.width, level.tile_width), (level.height, level.tile_height))
        return [(size - tile + 1 if self.may_be_padded else size, size) for size, tile in sides]


def build_pyramid(full: PossibleLevel, others: Iterable[PossibleLevel]) -> list[Level]:
    """Level 0, then each of `others` whose downsample is certain. They must come largest first.

    Leaving a level out only costs time, while a wrong factor would put the tissue in the wrong place.
    """
    levels = [full.level]
    for other in others:
        finer = levels[-1].downsample[0]
        downsample = _downsample(full, other, finer)
        if downsample and downsample[0] > finer * SAME_SCALE:
            levels.append(replace(other.level, downsample=downsample))
    return levels


def _downsample(full: PossibleLevel, other: PossibleLevel, finer: float) -> tuple[float, float] | None:
    stated = _stated_factor(full, other)
    if stated:
        factors = [round(stated) if _agree(round(stated), stated) else stated]
    else:
        factors = [finer * step for step in _USUAL_STEPS]
    fitting = [factor for factor in factors if _fits(full, other, factor)]
    if len(fitting) == 1:
        return fitting[0], fitting[0]
    if other.may_be_padded and not stated:
        return None
    across, down = full.level.width / other.level.width, full.level.height / other.level.height
    rounding = 1 / other.level.width + 1 / other.level.height
    if abs(across / down - 1) > rounding + 0.002 or (stated and not _agree(across, stated)):
        return None
    return across, down


def _stated_factor(full: PossibleLevel, other: PossibleLevel) -> float | None:
    """The ratio of two spacings, unless the writer repeated level 0's or left a printer's default."""
    if full.mpp and other.mpp and full.mpp * SAME_SCALE < other.mpp <= PLAUSIBLE_MPP[1]:
        return other.mpp / full.mpp
    return None


def _agree(first: float, second: float) -> bool:
    return abs(first / second - 1) < _SPACING_ERROR


def _fits(full: PossibleLevel, other: PossibleLevel, factor: float) -> bool:
    """Whether reducing `full` by `factor`, and rounding either way, can give the size of `other`."""
    return all(
        full_least / factor < most + 1 and full_most / factor > least - 1
        for (full_least, full_most), (least, most) in zip(full.true_sizes(), other.true_sizes(), strict=True)
    )
