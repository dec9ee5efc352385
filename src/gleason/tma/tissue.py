"""Sharing out an array's tissue among its positions."""

from collections.abc import Iterable

import numpy as np

from gleason.geometry import CELL_MM2, Array, Box, regions, without_specks
from gleason.results.scan import UNEXAMINED
from gleason.tissue import Survey
from gleason.tma.layout import GridPlace, Layout

_REACH = 1.5  # in radii: tissue further from every centre belongs to no core
_NEARBY = 0.8  # in pitches: tissue this near a position may have come away from its core
_MIN_CENTRAL_COVER = 0.03
_SPECK_MM2 = 0.01
_LIKE_A_CORE = 0.25  # of a core's area
_MAX_PIECES = 20


def core_survey(survey: Survey, position: GridPlace, layout: Layout) -> Survey:
    """The tissue of `position`, with any loose piece beside it marked as unexamined: that may be another patient's."""
    centre = np.array([position.x, position.y])
    reach, nearby = _REACH * layout.radius, max(_REACH * layout.radius, _NEARBY * layout.pitch)
    point = Box(round(position.x), round(position.y), 0, 0)
    around = survey.within(point.grown(round(nearby)) & survey.box)

    centres = np.array([(each.x, each.y) for each in layout.positions])
    others = [*centres[(centres != centre).any(axis=1)], *layout.markers]
    own = _nearest_to(centre, [*others, *layout.strays], reach, around.box)
    central = around.all_tissue & own & _nearest_to(centre, [], layout.radius, around.box)
    if np.count_nonzero(central) <= _MIN_CENTRAL_COVER * np.pi * layout.radius**2:
        own[:] = False  # the rim of a neighbour, or a speck, must not get an empty position a grade

    far_strays = [stray for stray in layout.strays if np.linalg.norm(centres - stray, axis=1).min() > nearby]
    near = _nearest_to(centre, [*others, *far_strays], nearby, around.box)
    loose = without_specks(around.all_tissue & near & ~own, _SPECK_MM2 / CELL_MM2)
    if loose.any():
        return around.within(around.box, own).without(loose, "stray")
    return around.within(around.box, own).within(point.grown(round(reach)) & survey.box)


def placed_tissue(part: Survey) -> Array:
    """The cells of a `core_survey` that are its position's own."""
    return part.all_tissue & (part.unexamined != UNEXAMINED["stray"].code)


def unplaced_tissue(survey: Survey, layout: Layout, placed: Array) -> Array:
    """The cells of `survey` with tissue that is neither `placed` at a position, nor in a marker that the map names."""
    unplaced = survey.all_tissue & ~placed
    reach = _REACH * layout.radius
    for marker in layout.markers:
        box = Box(round(marker[0]), round(marker[1]), 0, 0).grown(round(reach)) & survey.box
        unplaced[box.within(survey.box)] &= ~_nearest_to(marker, layout.strays, reach, box)
    return without_specks(unplaced, _SPECK_MM2 / CELL_MM2)


def pieces_like_cores(survey: Survey, layout: Layout, unplaced: Array) -> list[Box]:
    """The boxes of the largest pieces of `unplaced` tissue that could be a core which has floated off."""
    least = _LIKE_A_CORE * np.pi * layout.radius**2
    pieces = [box for box, cells in regions(unplaced) if np.count_nonzero(cells) >= least]
    return [box.moved(survey.box.x, survey.box.y) for box in pieces[:_MAX_PIECES]]


def _nearest_to(centre: Array, others: Iterable[Array], reach: float, box: Box) -> Array:
    """The cells of `box` within `reach` of `centre` and nearer to it than to the `others`."""
    ys, xs = np.ogrid[box.y : box.bottom, box.x : box.right]
    dx, dy = xs + 0.5 - centre[0], ys + 0.5 - centre[1]
    nearest: Array = dx**2 + dy**2 < reach**2
    for other in others:
        step = other - centre
        if step @ step < (2 * reach) ** 2:
            nearest &= dx * step[0] + dy * step[1] < step @ step / 2
    return nearest
