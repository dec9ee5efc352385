"""The output folder: grading many slides into it, their reviews, and the tables that sum them up."""

from gleason.cohort.exchange import export_reviews
from gleason.cohort.review_file import ConflictError
from gleason.cohort.store import Cohort, save_review

__all__ = ["Cohort", "ConflictError", "export_reviews", "save_review"]
