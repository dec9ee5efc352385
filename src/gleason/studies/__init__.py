"""Each paper's experiments as one call. Needs the `train` extra."""

import gleason.training.extra  # noqa: F401
from gleason.studies.classification import study_classification
from gleason.studies.segmentation import study_segmentation

__all__ = ["study_classification", "study_segmentation"]
