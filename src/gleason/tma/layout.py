"""Naming the positions of an array, and giving each its patient."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gleason.geometry import Array
from gleason.tma.grid import NO_CORE, Grid, find_grids
from gleason.tma.patient_map import position_name, read_tma_map
from gleason.tma.placement import place_map
from gleason.tma.spots import Spots


@dataclass(frozen=True)
class GridPlace:
    """A place in the grid, in cells of the maps' lattice, whether or not a core lies there."""

    name: str
    patient: str
    x: float
    y: float


@dataclass(frozen=True)
class Layout:
    positions: list[GridPlace]
    """Row by row, without those that the map gives to markers."""
    markers: Array
    """The x and y of each core that the map calls a marker."""
    strays: Array
    """The x and y of each core at no position."""
    radius: float
    pitch: float


def lay_out(spots: Spots, map_path: Path | None = None) -> Layout:
    """The array's positions. Raises SlideError if they, or their patients, are in doubt."""
    grids = find_grids(spots)
    grid = min((each.without_markers() for each in grids), key=_waste)
    tma_map = read_tma_map(map_path, len(grid.rows), len(grid.columns)) if map_path else None
    if tma_map:
        grid = place_map(tma_map, grids)
    places, pitch = grid.places, grid.straightening.pitch
    room = max(0, pitch / 2 - spots.radius)
    positions, markers = [], []
    for row, column in np.ndindex(grid.cores.shape):
        place, core = places[row, column], grid.cores[row, column]
        if core != NO_CORE:
            drift = spots.centres[core] - place
            # A fragment draws its position towards itself only as far as there is room.
            place = place + (drift if spots.is_whole[core] else drift.clip(-room, room))
        if tma_map and tma_map.is_marker[row, column]:
            markers.append(place)
        else:
            patient = tma_map.patients[row][column] if tma_map else ""
            positions.append(GridPlace(position_name(row, column), patient, *place.tolist()))
    # A second piece of a torn core is not a core of its own.
    distances = np.linalg.norm(spots.centres[:, None] - places.reshape(-1, 2), axis=2).min(axis=1)
    is_stray = spots.is_whole | (distances > spots.radius)
    is_stray[grid.cores[grid.is_filled]] = False
    return Layout(positions, np.reshape(markers, (-1, 2)), spots.centres[is_stray], spots.radius, pitch)


def _waste(grid: Grid) -> int:
    """Less for a grid that holds more cores in fewer positions."""
    return int(grid.cores.size - 2 * grid.is_filled.sum())
