"""Changing the reviews of one result, so that nobody's work is written over."""

from datetime import UTC, datetime
from pathlib import Path

from gleason.cohort.listing import result_or_stand_in, reviews_or_none
from gleason.errors import GleasonError
from gleason.files import unused_name
from gleason.grading.corrections import carried_over, remeasure, with_outlines
from gleason.results import Corrections, Review, Reviews
from gleason.results.review_files import review_files, review_path, write_reviews
from gleason.results.slide_record import SlideRecord
from gleason.results.storage import read_result


class ConflictError(GleasonError):
    """A review, or its result, changed while somebody was working on it."""


class ReviewFile:
    """The reviews of the result in `out / folder`. Hold the cohort's write lock from reading to changing them."""

    def __init__(self, out: Path, folder: str, record: SlideRecord) -> None:
        name, _, core = folder.partition("/")
        self._folder, self._record = out / folder, record
        self._path = review_path(out, name, record.position(core), review_files(out, name))
        self._result, self._result_fault = result_or_stand_in(out, folder, record)
        self.reviews, self._fault = reviews_or_none(out, self._path, record)

    def save(self, corrections: Corrections, based_on: str | None) -> None:
        review, saved = self.review_of(corrections), self.reviews
        if self._repeats(review):
            return
        if self._is_stale(based_on):
            self._write(saved.with_conflict(review))
            raise ConflictError(f"{self._conflict(based_on)}; your changes were not applied, but are in its history")
        if self._changes_nothing(review):
            self.change(saved.without_draft(review.reviewer), based_on)
            return
        is_own_draft = saved.draft is not None and saved.draft.reviewer == review.reviewer
        self._write(saved.with_review(review, continues_draft=is_own_draft and based_on is not None))

    def change(self, changed: Reviews, based_on: str | None) -> None:
        if changed is self.reviews:
            return
        if self._is_stale(based_on):
            raise ConflictError(f"{self._conflict(based_on)}; nothing was changed")
        self._write(changed)

    def review_of(self, corrections: Corrections) -> Review:
        """`corrections` as they would be stored, with the figures that follow from them."""
        result = self._result if self._result_fault else read_result(self._folder, with_maps=True)
        corrections = with_outlines(result, corrections)
        return Review(
            **{name: getattr(corrections, name) for name in Corrections.model_fields},
            result_digest=result.digest,
            mpp=result.slide.mpp if result.slide else None,
            saved_at=datetime.now(UTC),
            measured=remeasure(result, corrections),
        )

    def _repeats(self, review: Review) -> bool:
        """Whether this very review is already saved, as after a double click or a retry."""
        latest = self.reviews.latest
        return latest is not None and latest == review.model_copy(update={"saved_at": latest.saved_at})

    def _changes_nothing(self, review: Review) -> bool:
        return not review.confirmed and review.entries == carried_over(self.reviews.confirmed, self._result)

    def _is_stale(self, based_on: str | None) -> bool:
        return based_on is not None and based_on != self.reviews.version(self._result)

    def _conflict(self, based_on: str | None) -> str:
        if based_on and based_on.startswith(f"{self.reviews.revision}-"):
            return "this slide was graded again while you had it open"
        latest = self.reviews.latest
        by_whom = f"by {latest.reviewer}" if latest and latest.reviewer else "elsewhere"
        return f"its review was changed {by_whom} while you had it open"

    def _write(self, reviews: Reviews) -> None:
        if self._fault:  # somebody may yet recover what it holds
            self._path.rename(unused_name(self._path, "damaged"))
        self.reviews = reviews.model_copy(update={"content": self._record.content, "sample": self._record.sample})
        self._fault = ""
        write_reviews(self._path, self.reviews)
