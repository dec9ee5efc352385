"""Pretrained encoders: finding their files, building them, and exporting them for grading without torch."""

import gleason.training.extra  # noqa: F401
