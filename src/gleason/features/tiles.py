"""A slide as the features of its tiles, and how answers about tiles become a map."""

import math
from dataclasses import dataclass
from itertools import product

import cv2
import numpy as np

from gleason.errors import SlideError
from gleason.features.card import EncoderCard
from gleason.features.presets import same_encoder
from gleason.geometry import MAP_MPP, Array, Box
from gleason.results import SlideInfo
from gleason.tissue import Survey

UNKNOWN_SCALE = "nowhere: positions are in µm, not in the slide's pixels"
"""The `mpp_source` of a slide that is known only by positions in µm. Its `mpp` of 1 says nothing of the scan."""

_SCALE_TOLERANCE = 0.12  # scanners' "20x" runs from 0.44 to 0.55 µm/px, and other tools cut by magnification
_AROUND = np.array([(x, y) for y in (-1, 0, 1) for x in (-1, 0, 1) if x or y])
_STEPS = 4  # to a tile's side, in which positions are compared
_BORDER_CELLS = 24
_PLAIN_TISSUE = (215, 205, 215)


@dataclass(frozen=True, eq=False)
class TileFeatures:
    """What an encoder made of each square tile of a slide's tissue."""

    features: Array
    """(tiles, width)"""
    positions: Array
    """(tiles, 2): x and y of each tile's top left corner, in level-0 pixels."""
    tile_um: float
    slide: SlideInfo
    survey: Survey
    """The tissue that the tiles cover, and any that was left out."""
    encoder_name: str = ""
    """Empty if the tool that made the features does not say."""
    encoder: EncoderCard | None = None
    """None for another tool's features."""
    is_cut_by_magnification: bool = False
    """Whether tiles have a set side in the slide's own pixels, so that their side in µm depends on the scanner."""

    def __post_init__(self) -> None:
        if not np.isfinite(self.features).all():
            raise SlideError("some of the features are not numbers")

    @property
    def tile_pixels(self) -> float:
        """A tile's side in level-0 pixels."""
        return self.tile_um / self.slide.mpp[0]

    @property
    def nominal_tile_um(self) -> float:
        """The side that these tiles' maker aims at on any scanner: at 20x, that is their side at 0.5 µm/px."""
        nominal_um = self.tile_pixels * 2 ** round(math.log2(self.slide.mpp[0]))
        return nominal_um if self.is_cut_by_magnification and _is_near(self.tile_um, nominal_um) else self.tile_um


def check_features(tiles: TileFeatures, expected: EncoderCard) -> None:
    """Raise SlideError unless `tiles` have the encoder, width and scale of `expected`, as far as both say."""
    if not len(tiles.features):  # such a file has no width
        return
    name, width = tiles.encoder_name, tiles.features.shape[1]
    if name and expected.name and not same_encoder(name, expected.name):
        renamed = tiles.encoder and tiles.encoder.checksum == expected.checksum
        if not renamed:
            raise SlideError(f"these features are from the encoder {name}, not from {expected.name}")
    if width != expected.width:
        raise SlideError(f"these features have a width of {width}, not {expected.width}")
    if not _is_near(tiles.tile_um, expected.tile_um):
        raise SlideError(
            f"these features are at another scale: of tiles of {tiles.tile_um:.4g} µm, not {expected.tile_um:.4g} µm"
        )
    if tiles.encoder and expected.source != "features" and tiles.encoder.identity != expected.identity:
        raise SlideError(f"these features are from other weights or options of the encoder {expected.name}")


def survey_of_tiles(corners_um: Array, tile_um: float) -> Survey:
    """A stand-in where only the tiles are known: all of each tile counts as tissue, in one plain colour."""
    squares = _cells_of(corners_um, tile_um) or [Box(0, 0, 0, 0)]
    box = Box.between(
        max(0, min(square.x for square in squares) - _BORDER_CELLS),
        max(0, min(square.y for square in squares) - _BORDER_CELLS),
        max(square.right for square in squares) + 1,
        max(square.bottom for square in squares) + 1,
    )
    tissue = np.zeros((box.height, box.width), bool)
    for square in squares:
        tissue[square.within(box)] = True
    overview = np.array([(255, 255, 255), _PLAIN_TISSUE], np.uint8)[tissue.view(np.uint8)]
    return Survey(box, overview, tissue, np.zeros(tissue.shape, np.uint8))


def find_neighbours(tiles: TileFeatures) -> Array:
    """(tiles, 8): the index of the tile on each side and corner of each tile, or its own where there is none."""
    # Tiles may overlap, or lie on several grids. So each claims the points within half a tile, and the nearest wins.
    corners = (tiles.positions - tiles.positions[:1]) * tiles.slide.mpp
    places = np.rint(corners / tiles.tile_um * _STEPS).astype(np.int64)
    places += _STEPS - places.min(axis=0, initial=0)
    own = np.arange(len(places))
    grid = np.full(places.max(axis=0, initial=0) + _STEPS + 1, -1, np.int32)
    reach = range(-_STEPS // 2, _STEPS // 2 + 1)
    for offset in sorted(product(reach, reach), key=lambda offset: -math.hypot(*offset)):
        grid[*(places + offset).T] = own
    around = places[:, None] + _STEPS * _AROUND
    found = grid[around[..., 0], around[..., 1]]
    return np.where(found < 0, own[:, None], found)


def tile_windows(tiles: TileFeatures, box: Box) -> list[tuple[slice, slice]]:
    """For each tile, the index of its cells in a map of `box`."""
    return [(cells & box).within(box) for cells in _cells_of(tiles.positions * tiles.slide.mpp, tiles.tile_um)]


def blend_tiles(tiles: TileFeatures, columns: Array) -> Array:
    """Each tile's row of `columns` on the survey's cells, blended where tiles meet or overlap."""
    windows = tile_windows(tiles, tiles.survey.box)
    blend = (int(tiles.tile_um / MAP_MPP / 2) | 1,) * 2

    def spread(values: Array) -> Array:
        sums = np.zeros(tiles.survey.tissue.shape, np.float32)
        for window, value in zip(windows, values.tolist(), strict=True):
            sums[window] += value
        return cv2.blur(sums, blend, borderType=cv2.BORDER_CONSTANT)

    cover = spread(np.ones(len(windows))).clip(min=1e-3)
    return np.dstack([spread(column) / cover for column in columns.T])


def _is_near(tile_um: float, expected_um: float) -> bool:
    return abs(tile_um / expected_um - 1) <= _SCALE_TOLERANCE


def _cells_of(corners_um: Array, tile_um: float) -> list[Box]:
    """For each tile, the cells of the map whose centres it holds."""
    edges = np.ceil(np.hstack([corners_um, corners_um + tile_um]) / MAP_MPP - 0.5).astype(int)
    return [Box.between(*each) for each in edges.tolist()]
