"""One slide in, its Results out: tissue, quality, cores, patterns and lengths."""

from gleason.analysis.pipeline import Grader
from gleason.analysis.specimens import Graded, grade_entry
from gleason.analysis.survey import survey_slide

__all__ = ["Graded", "Grader", "grade_entry", "survey_slide"]
