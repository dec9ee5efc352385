"""What the values and class names in other people's files mean, in terms of our mask values."""

import re

import numpy as np

from gleason.labels import (
    BENIGN,
    CANCER,
    CLASS_SETS,
    CRIBRIFORM,
    GLASS,
    GROUP_VALUES,
    INTRADUCTAL,
    PATTERN_4_OR_5,
    UNLABELLED,
)

IS_CANCER = np.asarray(CLASS_SETS["patterns"].allowed[:, 1:].any(axis=1))
"""For each mask value."""

_PATTERNS = {3: 3, 4: 4, 5: 5}

MASK_SCHEMES: dict[str, dict[int, int]] = {
    "gleason": {0: GLASS, 1: BENIGN, 2: CANCER, **_PATTERNS, 41: CRIBRIFORM, 42: INTRADUCTAL, 255: UNLABELLED},
    # Background there is glass and benign tissue alike; the tissue finder tells them apart.
    "grade-groups": {0: BENIGN, **dict(enumerate(GROUP_VALUES, 1)), 255: UNLABELLED},
    "panda-radboud": {0: GLASS, 1: BENIGN, 2: BENIGN, **_PATTERNS},
    "panda-karolinska": {0: GLASS, 1: BENIGN, 2: CANCER},
    "sicapv2": {0: BENIGN, 1: 3, 2: 4, 3: 5},
    "zurich": {0: BENIGN, 1: 3, 2: 4, 3: 5, 4: UNLABELLED},
    # A rater leaves 0 wherever they drew nothing, so it must not outvote those who marked cancer there.
    "gleason2019": {0: UNLABELLED, 1: BENIGN, 6: BENIGN, **_PATTERNS},
}

_LABEL_WORDS = {
    **dict.fromkeys(("benign", "negative", "normal", "stroma", "nc", "0+0"), BENIGN),
    **dict.fromkeys(("cancer", "tumour", "tumor", "malignant"), CANCER),
    **dict.fromkeys(("cribriform", "g4c", "gp4c"), CRIBRIFORM),
}
_CLASS_WORDS = {
    **dict.fromkeys(("ignore", "ignore*", "unlabelled", "unlabeled"), UNLABELLED),
    **{f"gradegroup{group}": value for group, value in enumerate(GROUP_VALUES, 1)},
    **dict.fromkeys(("intraductal", "intraductalcarcinoma", "idc", "idcp"), INTRADUCTAL),
    "glass": GLASS,
    "gleason4or5": PATTERN_4_OR_5,
}

ClassMap = tuple[tuple[str, int], ...]
"""A lab's own class names or mask values, each with the mask value that it stands for."""


def plain_name(name: str) -> str:
    return re.sub(r"[\s_-]", "", name.lower())


def parse_label(text: str) -> int:
    """The mask value for `benign`, `cancer`, `4`, `Gleason 4`, `G4` or `cribriform`. Raises ValueError otherwise."""
    if match := re.fullmatch(r"(?:gleason)?(?:pattern|gp|g)?([345])(?:[.,]0+)?", plain_name(text)):
        return int(match[1])
    if re.fullmatch(r"(gleason|pattern|gp?|4|:)*cribriform(glands?|carcinoma|pattern|gp?|4)*", plain_name(text)):
        return CRIBRIFORM
    if plain_name(text) not in _LABEL_WORDS:
        raise ValueError(f"{text!r} is not a label: use benign, 3, 4, 5, cribriform or cancer")
    return _LABEL_WORDS[plain_name(text)]


def parse_class(text: str) -> int:
    """As `parse_label`, with the classes that only part of an image can have, such as `ignore`."""
    return _CLASS_WORDS[plain_name(text)] if plain_name(text) in _CLASS_WORDS else parse_label(text)


def class_value(name: str, class_map: ClassMap) -> int | None:
    """The mask value for an annotation's class name, by the lab's own map or else by our words. None if unknown."""
    for own_name, value in reversed(class_map):
        if plain_name(own_name) == plain_name(name):
            return value
    try:
        return parse_class(name)
    except ValueError:
        return None


def class_name(value: int) -> str:
    names = {known: name for name, known in reversed((_LABEL_WORDS | _CLASS_WORDS).items())}
    return names.get(value, str(value))


def parse_class_map(text: str) -> ClassMap:
    """Understand `Low grade=3 | High grade=4 | Fold=ignore`."""
    pairs = [pair.rpartition("=") for pair in re.split(r"[|;]", text) if pair.strip()]
    is_parted_by_commas = any(re.search("=.*,", name) for name, _, _ in pairs)
    if is_parted_by_commas or not all(name.strip() for name, _, _ in pairs):
        raise ValueError(f"the class map {text!r} is not of the form 'Low grade=3 | Fold=ignore'")
    return tuple((name.strip(), parse_class(meaning)) for name, _, meaning in pairs)


def format_class_map(class_map: ClassMap) -> str:
    return " | ".join(f"{name}={class_name(value)}" for name, value in class_map)
