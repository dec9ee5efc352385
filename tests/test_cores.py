"""Pieces that lie end to end are one broken core, and pieces that lie side by side are not."""

import cv2
import numpy as np
import pytest

from gleason.tissue.needle_cores import find_cores

CELLS_PER_MM = 125


def cores_among(pieces, degrees):
    """The core number of each piece, given as its left, top, width and height in mm on a slide that is then turned."""
    turn = cv2.getRotationMatrix2D((0, 0), degrees, CELLS_PER_MM)[:, :2]
    tissue, middles = np.zeros((1100, 1300), np.uint8), []
    for left, top, width, height in pieces:
        corners = (np.array([(0, 0), (1, 0), (1, 1), (0, 1)]) * (width, height) + (left, top)) @ turn.T + (100, 600)
        cv2.fillConvexPoly(tissue, corners.round().astype(np.int32), 1)
        middles.append(corners.mean(axis=0).astype(int))
    numbers = find_cores(tissue.view(bool)).numbers
    return [int(numbers[y, x]) for x, y in middles]


def fragments(top):
    return [(0.9 * index, top, 0.7, 0.55) for index in range(4)]


@pytest.mark.parametrize("degrees", [0, 25])
@pytest.mark.parametrize(
    ("one", "other"),
    [
        ([(0, 0, 0.7, 0.6)], [(0, 1.4, 0.7, 0.6)]),
        (fragments(0), fragments(1.3)),
        ([(0, 0, 3, 0.5), (3.7, 0.3, 0.5, 0.5)], [(0, 1, 3, 0.5)]),
        ([(0, 0, 3, 0.5)], [(3.7, 1.1, 3, 0.5)]),
        ([(0, 0, 2, 0.5), (2.8, 0, 0.6, 0.5), (4.2, 0.2, 2, 0.5)], [(0, 1.3, 6, 0.5)]),
    ],
    ids=["two fragments", "rows of fragments", "a fragment beyond both tips", "staggered", "broken twice"],
)
def test_cores_side_by_side_stay_apart(one, other, degrees):
    numbers = cores_among(one + other, degrees)
    assert numbers in ([1] * len(one) + [2] * len(other), [2] * len(one) + [1] * len(other))
