"""What the scanner and the coverslip add to an overview. Each is as even along a straight line as no tissue is."""

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, regions
from gleason.tissue.glass import DARKEST_GLASS, PADDING, Glass

_MIN_LENGTH = round(1000 / MAP_MPP)
_SAMPLED_ROWS = 64
_NOISE, _MAX_MOTTLE, _MORE_MOTTLE = 3, 0.8, 0.3  # levels; the last is over that of the usual column
_MIN_GLASS_SHARE = 0.1  # of a column, and of all columns
_MAX_TINT, _MIN_STRIPE = 1.15, 0.015  # the brightest channel over another, and its range from column to column
_MAX_EDGE_WIDTH = 250 / MAP_MPP
_STEP = 8  # cells along an edge
_MAX_CHANGE, _MAX_CHANGED_SHARE = 0.02, 0.06  # of the optical density over one step; faded tissue passes the first


def remove_stripes(overview: Array) -> None:
    """Take the tint out of each column and row whose glass has one, if that differs across the slide."""
    for rows in (overview, overview.swapaxes(0, 1)):
        if len(rows) >= _MIN_LENGTH and (gains := _white_balance(rows[:: len(rows) // _SAMPLED_ROWS])) is not None:
            for some in np.array_split(rows, _SAMPLED_ROWS):
                some[:] = (some * gains + 0.5).clip(max=255)


def _white_balance(rows: Array) -> Array | None:
    """The (columns, 3) gains that make each column's glass grey. None if it has one tint all over."""
    is_padding = rows.min(axis=2, keepdims=True) >= PADDING
    # A column's glass is the lightest that it holds, so that faded tissue along most of it does not pass for glass.
    lightest = np.sort(rows * ~is_padding, axis=0)[-3].astype(np.int16)
    is_glass = (np.abs(rows - lightest) <= _NOISE).all(axis=2, keepdims=True)
    counts = is_glass.sum(axis=0).clip(min=1)
    colours = (rows * is_glass).sum(axis=0) / counts
    mottle = ((np.abs(rows - colours) * is_glass).sum(axis=0) / counts)[:, 1]
    most_mottle = min(np.median(mottle) + _MORE_MOTTLE, _MAX_MOTTLE)
    is_even = (counts[:, 0] >= _MIN_GLASS_SHARE * len(rows)) & (mottle <= most_mottle)
    gains = colours.max(axis=1, keepdims=True) / colours.clip(min=1)
    known = np.flatnonzero(is_even & (colours.min(axis=1) > DARKEST_GLASS) & (gains.max(axis=1) < _MAX_TINT))
    if len(known) < _MIN_GLASS_SHARE * len(gains) or np.ptp(gains[known], axis=0).max() < _MIN_STRIPE:
        return None
    return np.column_stack([np.interp(range(len(gains)), known, channel) for channel in gains[known].T])


def coverslip_edges(overview: Array, material: Array, glass: Glass) -> Array:
    """The pieces of `material` that run over glass and out of the scan, in a narrow, straight and even line."""
    edges, height, width = np.zeros_like(material), *material.shape
    if not (material[[0, -1]].any() or material[:, [0, -1]].any()):
        return edges
    for box, cells in regions(material):
        leaves_scan = 0 in (box.x, box.y, width - box.right, height - box.bottom)
        lies_on_glass = np.count_nonzero(cells) < material.size / 2
        if leaves_scan and lies_on_glass and _is_even_line(overview[box.within()][..., 1], cells, glass):
            edges[box.within()] |= cells
    return edges


def _is_even_line(green: Array, cells: Array, glass: Glass) -> bool:
    corners = cv2.boxPoints(cv2.minAreaRect(cv2.findNonZero(cells.view(np.uint8))))
    across, along = sorted(np.diff(corners[:3], axis=0), key=lambda side: np.hypot(*side))
    if np.hypot(*along) < _MIN_LENGTH or np.hypot(*across) > _MAX_EDGE_WIDTH:
        return False
    density = np.log((glass.colour[1] + 1) / (cv2.blur(green.astype(np.float32), (3, 3)) + 1))
    step = np.column_stack([np.eye(2), _STEP * along / np.hypot(*along)])
    shifted = cv2.warpAffine(density, step, density.shape[::-1], borderMode=cv2.BORDER_REPLICATE)
    change = np.median(np.abs(density - shifted)[cells])
    return bool(change < min(_MAX_CHANGE, _MAX_CHANGED_SHARE * np.percentile(density[cells], 75)))
