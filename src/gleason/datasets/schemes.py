"""What the values in a mask file mean: for each `mask_scheme`, from its values to ours."""

from gleason.labels import BENIGN, CANCER, GLASS, GROUP_VALUES, UNLABELLED

_PATTERNS = {3: 3, 4: 4, 5: 5}

MASK_SCHEMES: dict[str, dict[int, int]] = {
    "gleason": {0: GLASS, 1: BENIGN, 2: CANCER, **_PATTERNS, 255: UNLABELLED},
    # Background there is glass and benign tissue alike; the tissue finder tells them apart.
    "grade-groups": {0: BENIGN, **dict(enumerate(GROUP_VALUES, 1)), 255: UNLABELLED},
    "panda-radboud": {0: GLASS, 1: BENIGN, 2: BENIGN, **_PATTERNS},
    "panda-karolinska": {0: GLASS, 1: BENIGN, 2: CANCER},
    "sicapv2": {0: BENIGN, 1: 3, 2: 4, 3: 5},
    "zurich": {0: BENIGN, 1: 3, 2: 4, 3: 5, 4: UNLABELLED},
    "gleason2019": {0: BENIGN, 1: BENIGN, 6: BENIGN, **_PATTERNS},
}
