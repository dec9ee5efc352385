"""From cells of a map to polygons."""

from collections.abc import Iterator

import cv2
import numpy as np
import shapely

from gleason.geometry import Array, Box
from gleason.results.maps import LEFT_OUT, Maps
from gleason.results.result import Focus, Result


def outline(mask: Array, box: Box) -> shapely.Geometry:
    """The exact outline of the true cells of `mask`, which covers `box`, with its holes."""
    # A contour runs through pixel centres. On a mask of twice the size those round to the cells' corners.
    doubled = mask.view(np.uint8).repeat(2, axis=0).repeat(2, axis=1)
    contours, hierarchy = cv2.findContours(doubled, cv2.RETR_CCOMP, cv2.CHAIN_APPROX_SIMPLE)
    rings: dict[int, list[Array]] = {}
    for index, contour in enumerate(contours):  # an outer ring is listed before its holes
        parent = hierarchy[0, index, 3]
        rings.setdefault(index if parent < 0 else parent, []).append((contour[:, 0] + 1) // 2 + (box.x, box.y))
    polygons = shapely.MultiPolygon([shapely.Polygon(shell, holes) for shell, *holes in rings.values()])
    # Cells that meet only at a corner make a ring touch itself.
    return shapely.make_valid(shapely.remove_repeated_points(polygons), method="structure", keep_collapsed=False)


def focus_outlines(result: Result) -> Iterator[tuple[Focus, shapely.Geometry]]:
    """Each focus with its outline, in cells of the maps' lattice."""
    if result.maps and result.slide:
        for focus in result.foci:
            corners = (*result.slide.to_cells(*focus.bounds[:2]), *result.slide.to_cells(*focus.bounds[2:]))
            box = Box.between(*map(round, corners))
            yield focus, outline(result.maps.foci[box.within(result.maps.box)] == focus.number, box)


def left_out_outlines(maps: Maps, causes: dict[str, float]) -> dict[str, shapely.Geometry]:
    return {cause: outline(maps.left_out == LEFT_OUT[cause], maps.box) for cause in causes}


def display_rings(shape: shapely.Geometry) -> list[Array]:
    """Every ring of `shape`, with the staircase of its cells smoothed away. For drawing, not for measuring."""
    rings = []
    for ring in shapely.get_rings(shapely.get_parts(shape.segmentize(1))):
        corners = shapely.get_coordinates(ring)
        midpoints = shapely.LinearRing((corners[1:] + corners[:-1]) / 2)
        rings.append(shapely.get_coordinates(midpoints.simplify(0.45)))
    return rings
