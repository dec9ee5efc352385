"""What bare glass looks like on one slide, so that anything else can be told from it."""

from dataclasses import dataclass

import cv2
import numpy as np

from gleason.geometry import Array

DARKEST_GLASS = 170
PADDING = 253
"""No channel below this: the file may be padded with white, which says nothing of the glass."""

_MAX_CHROMA = 50
_FAINT_PINK, _MAX_PINK = 3, 30
_SQUARE = 16  # cells a side
_SAMPLED_SQUARES = 600
_MAX_SMOOTH_NOISE, _MAX_SMOOTH_NOISE_ON_WHITE = 2.5, 0.8
_MIN_SHARE = 0.1  # of the squares that are not padding


@dataclass(frozen=True)
class Glass:
    colour: tuple[float, float, float] = (255, 255, 255)
    noise: float = 0
    """The standard deviation of its brightness from cell to cell."""

    @property
    def grey(self) -> float:
        red, green, blue = self.colour
        return 0.299 * red + 0.587 * green + 0.114 * blue


def measure_glass(overview: Array) -> Glass:
    """The glass of an overview, from a sample of bright squares that show nothing. White if there are too few."""
    squares = _sample_squares(overview)
    if not len(squares):
        return Glass()
    colours = cv2.resize(squares.reshape(-1, _SQUARE, 3), (1, len(squares)), interpolation=cv2.INTER_AREA)[:, 0]
    darkest = colours.min(axis=1)
    magenta = colours[:, ::2].mean(axis=1) - colours[:, 1]
    is_colourless = (np.ptp(colours, axis=1) < _MAX_CHROMA) & (magenta < _MAX_PINK)
    is_clear = is_colourless & (darkest > DARKEST_GLASS) & (darkest < PADDING)
    # Noise is alike in all colours, and differs as much between neighbours as further apart unless JPEG has
    # smoothed it. Tissue, however faded, differs most in green, and more with distance.
    near, far, far_red = _variance(squares[..., 1], 1), _variance(squares[..., 1], 4), _variance(squares[..., 0], 4)
    # On a slide that is mostly white, the white may be the glass, and a grey patch may be tissue.
    smooth_noise = _MAX_SMOOTH_NOISE_ON_WHITE if np.median(darkest) >= PADDING else _MAX_SMOOTH_NOISE
    is_glass = is_clear & (far < 1.25 * far_red + 0.1) & ((far < 1.2 * near) | (far < smooth_noise**2))
    is_pink = is_clear & (magenta > _FAINT_PINK)
    if np.count_nonzero(is_glass & is_pink) < 0.6 * np.count_nonzero(is_pink):
        is_glass &= ~is_pink  # faded tissue, of which a few squares passed by chance
    if np.count_nonzero(is_glass) <= _MIN_SHARE * np.count_nonzero(darkest < PADDING):
        return Glass()
    red, green, blue = np.median(colours[is_glass], axis=0).tolist()
    return Glass((red, green, blue), float(np.sqrt(np.median(far[is_glass]))))


def _variance(squares: Array, step: int) -> Array:
    """Half the mean squared difference of cells that lie `step` apart, across or down, in each square."""
    levels = squares.astype(np.float32)
    across, down = levels[:, :, step:] - levels[:, :, :-step], levels[:, step:] - levels[:, :-step]
    return (np.mean(across**2, axis=(1, 2)) + np.mean(down**2, axis=(1, 2))) / 4


def _sample_squares(overview: Array) -> Array:
    """Evenly spread squares of pixels, as (square, row, column, channel)."""
    rows, columns = overview.shape[0] // _SQUARE, overview.shape[1] // _SQUARE
    step = 1 + int((rows * columns / _SAMPLED_SQUARES) ** 0.5)
    grid = overview[: rows * _SQUARE, : columns * _SQUARE].reshape(rows, _SQUARE, columns, _SQUARE, 3)
    return grid[::step, :, ::step].swapaxes(1, 2).reshape(-1, _SQUARE, _SQUARE, 3)
