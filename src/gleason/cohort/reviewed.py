"""A result as its confirmed review has it, for pages and exports."""

from gleason.grading.corrections import corrected
from gleason.report.slide import slide_report
from gleason.results import Result, Review


def reviewed_result(result: Result, review: Review | None) -> Result | None:
    """The result with the reviewer's map. None for a draft, and for a review of an earlier result.

    After a regrade the outlines would lie on foci that the reviewer never saw, so only the review's figures stand.
    """
    if review and review.confirmed and review.is_for(result):
        return corrected(result, review)
    return None


def reviewed_report(result: Result, review: Review | None) -> str:
    """The result's page, which leads with a confirmed review and its map."""
    return slide_report(result, review, reviewed_result(result, review))
