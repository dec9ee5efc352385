"""Telling whether two sections are levels of one core, at any angle and either way up.

A section's profile has a row for each step along its axis: the x and y of its middle and its width, in µm, and how
likely cancer is there. It is kept as text, so that a cohort's tables can hold those of all its cores.
"""

from base64 import b64decode, b64encode
from enum import IntEnum

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from gleason.geometry import Array

_STEP_UM = 100
_TIP_STEPS, _MIN_STEPS, _DETAIL_STEPS = 4, 20, 21
_MIN_LENGTH_SHARE, _LIKE_LENGTH_SHARE = 0.75, 0.93
_LIKE_MISFIT_UM, _NOISE_UM = 50, 8
_EVIDENCE, _EVIDENCE_IF_CLOSE = 5.5, 3.5  # above any that 6,000 pairs of different drawn cores had


class Likeness(IntEnum):
    DIFFERENT = 0
    ALIKE = 1
    """Of one size and shape, as two cores may be by chance."""
    SAME = 2


def profile_of(points: Array, positions: Array, cancer: Array, point_um2: float) -> str:
    """Of a section's `points` and their `positions` along its axis, in µm. Empty if it is too short to tell apart."""
    steps = np.arange(positions.min() + _STEP_UM / 2, positions.max(), _STEP_UM)
    if len(steps) < _MIN_STEPS:
        return ""
    reach = 2 * _STEP_UM
    weights = (1 - np.abs(positions - steps[:, None].astype(np.float32)) / reach).clip(min=0)
    totals = weights.sum(axis=1)
    # Tips and breaks look alike in all cores, so the profile runs straight through them.
    is_whole = np.convolve(totals > 0.3 * np.median(totals), np.ones(5), "same") == 5
    if is_whole.sum() < _MIN_STEPS:
        return ""
    means = (weights @ np.column_stack([points - points.mean(axis=0), cancer]))[is_whole].T / totals[is_whole]
    rows = [np.interp(steps, steps[is_whole], each) for each in (*means, totals[is_whole] * point_um2 / reach)]
    return b64encode(np.transpose(rows).round().astype("<i2").tobytes()).decode()


def likeness(one: str, other: str) -> Likeness:
    """Two profiles are the same only if they also agree in detail that chance would not give them."""
    if not one or not other or min(len(one), len(other)) < _MIN_LENGTH_SHARE * max(len(one), len(other)):
        return Likeness.DIFFERENT
    short, long = sorted((np.frombuffer(b64decode(each), "<i2").reshape(-1, 4) for each in (one, other)), key=len)
    # The shorter, without its tips, is tried at each place along the longer, in both directions and mirrored.
    count, mirrored = len(short) - 2 * _TIP_STEPS, long * (1, -1, 1, 1)
    poses = (long, long[::-1], mirrored, mirrored[::-1])
    own = _features(short)[:, None, _TIP_STEPS:-_TIP_STEPS]
    places = np.hstack([sliding_window_view(_features(pose), count, axis=1) for pose in poses])
    own, places = (each - each.mean(axis=2, keepdims=True) for each in (own, places))
    line, lines = (each[0] + 1j * each[1] for each in (own, places))
    off_line = (np.abs(line) ** 2 + np.abs(lines) ** 2).mean(axis=1) - 2 * np.abs((line * lines.conj()).mean(axis=1))
    misfit = np.sqrt(off_line.clip(min=0) + ((own[3] - places[3]) ** 2).mean(axis=1))
    thickening = np.abs(np.log(np.median(short[:, 3]) / np.median(long[:, 3])))

    evidence = np.arctanh(_agreement(own[4:], places[4:])) * np.sqrt(count / 2) - misfit / _LIKE_MISFIT_UM
    is_alike = (misfit < _LIKE_MISFIT_UM) & (len(short) >= _LIKE_LENGTH_SHARE * len(long)) & (thickening < 0.15)
    is_copy = is_alike & (misfit < 3 * _NOISE_UM)
    needed = np.where(misfit < _LIKE_MISFIT_UM, _EVIDENCE_IF_CLOSE, _EVIDENCE)
    has_same_edges = (evidence > needed) & (is_copy | (_agreement(own[4:5], places[4:5]) > 0.5))
    has_same_cancer = is_copy & (_agreement(own[2:3], places[2:3]) > 0.9)  # all there is to go by on a plain outline
    if (has_same_edges | has_same_cancer).any():
        return Likeness.SAME
    return Likeness.ALIKE if (is_alike | (evidence > _EVIDENCE_IF_CLOSE)).any() else Likeness.DIFFERENT


def _features(profile: Array) -> Array:
    """Its columns as rows, and then the detail of its width and of its line, which its two edges give them."""
    line = profile[:, 0] + 1j * profile[:, 1]
    wiggle = _detail(line) * np.exp(-1j * np.angle(np.gradient(line - _detail(line))))
    return np.vstack([profile.T, _detail(profile[:, 3]), 2 * _detail(wiggle.imag)])


def _detail(values: Array) -> Array:
    """What is left once slow changes are taken away."""
    padded = np.pad(values, _DETAIL_STEPS // 2, "reflect", reflect_type="odd")
    detail: Array = values - np.convolve(padded, np.ones(_DETAIL_STEPS) / _DETAIL_STEPS, "valid")
    return detail


def _agreement(one: Array, others: Array) -> Array:
    """For each place, the correlation of some features: less as they differ in size or come near to noise."""
    agreement: Array = 2 * (one * others).mean(axis=(0, 2)) / (one**2 + others**2 + 2 * _NOISE_UM**2).mean(axis=(0, 2))
    return agreement
