"""From cells of a map to polygons."""

from collections.abc import Iterator

import cv2
import numpy as np
import shapely

from gleason.geometry import Array, Box, occupied_boxes


def region_outlines(mask: Array, box: Box) -> Iterator[tuple[tuple[int, int], shapely.Geometry]]:
    """Each connected region of `mask`, which covers `box`: the index of one of its cells, and its exact outline."""
    for part in occupied_boxes(mask):
        # A contour runs through pixel centres. On a mask of twice the size those round to the cells' corners.
        doubled = cv2.resize(mask[part.within()].view(np.uint8), None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
        offset = (2 * part.x, 2 * part.y)
        contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE, offset=offset)
        is_outer = hierarchy[0, :, 3] < 0  # an outer ring is followed by its holes
        corners = (np.concatenate(contours)[:, 0] + 1) // 2 + (box.x, box.y)
        rings = shapely.linearrings(corners, indices=np.repeat(range(len(contours)), list(map(len, contours))))
        polygons = shapely.remove_repeated_points(shapely.polygons(rings, indices=is_outer.cumsum() - 1))
        # Cells that meet only at a corner make a ring touch itself.
        touching = ~shapely.is_valid(polygons)
        polygons[touching] = shapely.make_valid(polygons[touching], method="structure", keep_collapsed=False)
        for index, polygon in zip(np.flatnonzero(is_outer).tolist(), polygons, strict=True):
            column, row = contours[index][0, 0] // 2
            yield (row, column), polygon


def outline(mask: Array, box: Box) -> shapely.Geometry:
    """The exact outline of all the true cells of `mask`, which covers `box`, with its holes."""
    return shapely.MultiPolygon(list(shapely.get_parts([shape for _, shape in region_outlines(mask, box)])))


def display_rings(shape: shapely.Geometry, tolerance: float) -> list[Array]:
    """Every ring of `shape`, with the staircase of its cells smoothed away, to within `tolerance` cells."""
    rings = shapely.segmentize(shapely.get_rings(shapely.get_parts(shape)), 1)
    corners, ring_of = shapely.get_coordinates(rings, return_index=True)
    is_edge = ring_of[1:] == ring_of[:-1]
    through_middles = shapely.linestrings(((corners[1:] + corners[:-1]) / 2)[is_edge], indices=ring_of[1:][is_edge])
    smooth = shapely.simplify(through_middles, tolerance, preserve_topology=False)
    return [shapely.get_coordinates(ring) for ring in smooth]
