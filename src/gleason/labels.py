"""Mask values, and the sets of classes that a model can tell apart."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray

GLASS = 0
BENIGN = 1
CANCER = 2  # of unknown pattern
PATTERNS = (3, 4, 5)
GROUP_VALUES = (11, 12, 13, 14, 15)  # Grade Groups 1 to 5
CRIBRIFORM = 41  # a kind of pattern 4
INTRADUCTAL = 42  # of no pattern, unless a reviewer grades it
PATTERN_4_OR_5 = 45
UNLABELLED = 255

Colour = tuple[int, int, int]


@dataclass(frozen=True)
class TissueClass:
    name: str  # in column names, as in `p_benign`
    title: str
    value: int  # in masks and pattern maps
    colour: Colour
    allowed_by: tuple[int, ...]  # the mask values under which this class can be the truth


ClassSetName = Literal["patterns", "three-class", "grade-groups"]


@dataclass(frozen=True)
class ClassSet:
    """The classes of one model: benign, then the cancers from least to most aggressive."""

    name: ClassSetName
    classes: tuple[TissueClass, ...]

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def names(self) -> list[str]:
        return [member.name for member in self.classes]

    @property
    def cancers(self) -> tuple[TissueClass, ...]:
        return self.classes[1:]

    @cached_property
    def values(self) -> NDArray[np.uint8]:
        return np.array([member.value for member in self.classes], np.uint8)

    @cached_property
    def allowed(self) -> NDArray[np.bool_]:
        """For each of the 256 mask values, the classes it allows: none, one, or several if it is vague."""
        table = np.zeros((256, len(self)), bool)
        for index, member in enumerate(self.classes):
            table[[member.value, *member.allowed_by], index] = True
        return table

    @cached_property
    def index(self) -> NDArray[np.intp]:
        """For each mask value, its class; `len(self)` for cancer of uncertain class; -1 for no label."""
        count = self.allowed.sum(axis=1)
        return np.select([count == 1, count > 1], [self.allowed.argmax(axis=1), len(self)], -1)


# Okabe and Ito's colours, which stay distinct under the common colour-vision deficiencies.
_GREEN, _SKY, _YELLOW = (0, 158, 115), (86, 180, 233), (240, 228, 66)
_ORANGE, _VERMILION, _BLUE = (230, 159, 0), (213, 94, 0), (0, 114, 178)

_BENIGN = TissueClass("benign", "Benign", BENIGN, _GREEN, ())
_PATTERN_3 = TissueClass("3", "Gleason 3", 3, _YELLOW, (CANCER, 11, 12, 13, 14))
_PATTERN_4 = TissueClass("4", "Gleason 4", 4, _VERMILION, (CANCER, CRIBRIFORM, PATTERN_4_OR_5, 12, 13, 14, 15))
_PATTERN_5 = TissueClass("5", "Gleason 5", 5, _BLUE, (CANCER, PATTERN_4_OR_5, 14, 15))
_HIGH_GRADE = TissueClass("4_or_5", "Gleason 4 or 5", PATTERN_4_OR_5, _VERMILION, (*_PATTERN_4.allowed_by, 4, 5))
_GRADE_GROUPS = [
    TissueClass(f"group_{value - 10}", f"Grade Group {value - 10}", value, colour, (CANCER,))
    for value, colour in zip(GROUP_VALUES, (_YELLOW, _SKY, _ORANGE, _VERMILION, _BLUE), strict=True)
]

SUBTYPES = {
    CRIBRIFORM: TissueClass("cribriform", "Cribriform", CRIBRIFORM, (150, 30, 140), ()),
    INTRADUCTAL: TissueClass("intraductal", "Intraductal", INTRADUCTAL, _SKY, ()),
}
"""What is outlined on top of the patterns, by its mask value."""

CLASS_SETS: dict[ClassSetName, ClassSet] = {
    "patterns": ClassSet("patterns", (_BENIGN, _PATTERN_3, _PATTERN_4, _PATTERN_5)),
    "three-class": ClassSet("three-class", (_BENIGN, _PATTERN_3, _HIGH_GRADE)),
    "grade-groups": ClassSet("grade-groups", (_BENIGN, *_GRADE_GROUPS)),
}

COULD_BE_4 = CLASS_SETS["patterns"].allowed[:, 2]
"""For each mask value."""


def as_patterns(mask: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """With cribriform glands as the pattern 4 that they count as."""
    return np.where(mask == CRIBRIFORM, np.uint8(4), mask)


def cribriform_fits(mask: NDArray[np.uint8], elsewhere: bool | None) -> NDArray[np.float32]:
    """For training: how likely each mask value is if its pattern 4 is not cribriform, and if it is.

    `elsewhere` says whether the image has cribriform glands that are not marked. Other glands have an even chance of
    lying in such an image, so only what is never seen in one without is learnt as cribriform.
    """
    fits = np.ones((256, 2), np.float32)
    fits[COULD_BE_4] = {None: (1, 1), False: (1, 0), True: (0.5, 1)}[elsewhere]
    fits[CRIBRIFORM] = (0, 1)
    return fits[mask]


def count_values(mask: NDArray[np.uint8]) -> NDArray[np.intp]:
    """How many pixels hold each of the 256 mask values."""
    return np.bincount(mask[mask != GLASS], minlength=256)


def css_colour(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)
