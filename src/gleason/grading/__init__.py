"""A slide is examined once, and its examination is then interpreted, as often as settings or reviews change."""

from gleason.grading.interpretation import interpret
from gleason.grading.specimens import GradedFile, examine, examine_file, grade_entry, grade_slide

__all__ = ["GradedFile", "examine", "examine_file", "grade_entry", "grade_slide", "interpret"]
