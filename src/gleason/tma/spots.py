"""Finding the round cores on a tissue microarray's slide, before any has a name."""

from dataclasses import dataclass

import cv2
import numpy as np

from gleason.errors import SlideError
from gleason.geometry import MAP_MPP, Array, components, morph
from gleason.tissue import Survey

_COARSE = 4  # cores are found on every fourth cell
_CORE_RADIUS_UM = (120, 2000)
_MIN_COVER = 0.12  # of a disc
_WHOLE = 0.8
_DEBRIS = 0.35


@dataclass(frozen=True)
class Spots:
    """Cores and pieces of cores, in cells of the maps' lattice."""

    centres: Array
    """A row of x and y for each."""
    fullness: Array
    """How much tissue each holds, where a usual core of this slide has 1."""
    radius: float

    @property
    def is_whole(self) -> Array:
        return self.fullness > _WHOLE


def find_spots(survey: Survey) -> Spots:
    """Every core on the slide, without debris. Raises SlideError if the tissue is not in cores."""
    occupied = survey.all_tissue[_COARSE // 2 :: _COARSE, _COARSE // 2 :: _COARSE]
    if not occupied.any():
        raise SlideError("there is too little tissue for a TMA core")
    radius = _core_radius(occupied)
    centres, cover = _find_centres(occupied, radius)
    fullness = cover / np.percentile(cover, 75)
    is_core = fullness > _DEBRIS
    cells = (centres[is_core] + 0.5) * _COARSE + (survey.box.x, survey.box.y)
    return Spots(cells, fullness[is_core], radius * _COARSE)


def _core_radius(occupied: Array) -> float:
    """From the largest circle that fits in each piece of tissue, which touching neighbours do not enlarge."""
    closed = np.pad(morph(occupied, cv2.MORPH_CLOSE, 1), 1)
    gaps, gap_sizes = components(~closed)
    pieces, sizes = components(closed)
    # Fill lumens and tears, but not the spaces between touching cores: those are large beside a core's depth.
    depth = cv2.distanceTransform(closed.view(np.uint8), cv2.DIST_L2, 5)
    solid = closed | (gap_sizes < 0.4 * depth.max() ** 2)[gaps]
    deepest = np.zeros(len(sizes), np.float32)
    np.maximum.at(deepest, pieces[closed], cv2.distanceTransform(solid.view(np.uint8), cv2.DIST_L2, 5)[closed])
    radius = float(np.percentile(deepest[pieces[closed]], 70))
    low, high = _CORE_RADIUS_UM
    if not low <= radius * _COARSE * MAP_MPP <= high:
        raise SlideError(
            f"the tissue does not look like TMA cores of {low / 500:g} to {high / 500:g} mm; check the scale"
        )
    return radius


def _find_centres(occupied: Array, radius: float) -> tuple[Array, Array]:
    """Place discs greedily where they cover most tissue. Returns their centres and how full each is."""
    reach = round(radius)
    offsets = np.hypot(*np.ogrid[-reach : reach + 1, -reach : reach + 1]) / radius
    disc = (offsets <= 1) * (1 - 0.2 * offsets**2)  # domed, so that a small piece has one best place
    remaining = occupied.astype(np.float32)
    centres: list[tuple[int, int]] = []
    covers: list[float] = []
    while True:
        cover = cv2.filter2D(remaining, -1, disc / disc.sum(), borderType=cv2.BORDER_CONSTANT)
        peaks = np.argwhere(
            (cover >= cv2.dilate(cover, np.ones((3, 3)))) & (cover >= max(_MIN_COVER, 0.8 * cover.max()))
        )
        if not len(peaks):
            return np.array(centres, float), np.array(covers)
        for y, x in sorted(peaks.tolist(), key=lambda peak: -cover[tuple(peak)]):
            if not centres or np.hypot(*(np.array(centres) - (x, y)).T).min() > 1.5 * radius:
                centres.append((x, y))
                covers.append(cover[y, x])
            cv2.circle(remaining, (x, y), round(1.15 * radius), (0,), -1)
