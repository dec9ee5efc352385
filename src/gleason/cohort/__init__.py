"""Many slides: finding them, grading them in parallel, resuming, and the tables that sum them up."""

from gleason.cohort.reviews import export_reviews, save_review
from gleason.cohort.run import grade, grade_cohort

__all__ = ["export_reviews", "grade", "grade_cohort", "save_review"]
