"""Parting the tumour of a resection into nodules, which are graded separately."""

import cv2
import numpy as np

from gleason.geometry import MAP_MPP, Array, Box, boxes_by_value, morph

_STEP = 8  # nodules are told apart on every eighth cell
_GAP_MM = 2


def find_nodules(tumour: Array) -> list[tuple[Box, Array]]:
    """The box of each nodule and its cells within that, largest first. Foci within 2 mm of each other are one."""
    widened = cv2.dilate(tumour.view(np.uint8), np.ones((_STEP, _STEP), np.uint8), anchor=(0, 0))
    reach = round(_GAP_MM * 1000 / 2 / MAP_MPP / _STEP)
    count, coarse = cv2.connectedComponents(morph(widened[::_STEP, ::_STEP], cv2.MORPH_DILATE, reach).view(np.uint8))
    numbers = coarse.astype(np.min_scalar_type(count)).repeat(_STEP, axis=0).repeat(_STEP, axis=1)
    numbers = numbers[: tumour.shape[0], : tumour.shape[1]] * tumour
    nodules = [(box, numbers[box.within()] == number) for number, box in boxes_by_value(numbers).items()]
    return sorted(nodules, key=lambda nodule: -np.count_nonzero(nodule[1]))
