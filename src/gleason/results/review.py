"""What people made of a result. Stored apart from it, so that grading again never touches it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from gleason.records import Record
from gleason.results.corrections import Corrections
from gleason.results.findings import Measurements
from gleason.results.result import Result

Fate = Literal["replaced", "discarded", "withdrawn", "conflict"]


class Review(Corrections):
    result_digest: str
    mpp: tuple[float, float] | None = None
    """The scale of the result that was reviewed. Reviews of format 1 do not say."""
    saved_at: datetime
    measured: Measurements
    """The result as corrected, kept so that the review still stands on its own after a regrade."""

    def is_at_scale_of(self, result: Result) -> bool:
        return self.mpp is None or result.slide is None or self.mpp == result.slide.mpp

    def is_for(self, result: Result) -> bool:
        return self.result_digest == result.digest and self.is_at_scale_of(result)

    def state(self, result: Result) -> str:
        stage = "confirmed" if self.confirmed else "draft"
        return stage if self.is_for(result) else f"{stage} on an earlier result"


class PastReview(Record):
    """A review that no longer counts, or one that was refused because another had been saved first."""

    review: Review
    fate: Fate
    at: datetime
    by: str = ""


class Reviews(Record):
    """Every review of one slide, or of one core of a microarray. Each change returns a new record."""

    format_version: Literal[3] = 3
    content: str = ""
    sample: str = ""
    """These two name the slide, as in `SlideRecord`, so that the reviews outlast its folder."""
    revision: int = 0
    """Counts the changes to `confirmed` and `draft`."""
    confirmed: Review | None = None
    draft: Review | None = None
    history: list[PastReview] = []
    """Oldest first."""

    @property
    def current(self) -> Review | None:
        """The review that tables and reports show."""
        return self.confirmed or self.draft

    @property
    def latest(self) -> Review | None:
        """The review to go on working from."""
        return self.draft or self.confirmed

    def version(self, result: Result) -> str:
        """Changes with these reviews and with the result: what a save must be based on."""
        return f"{self.revision}-{result.digest[:12]}"

    def with_review(self, review: Review, *, continues_draft: bool) -> "Reviews":
        """A draft never touches the confirmed review. One that `review` merely continues is not kept in the history."""
        replaced = [None if continues_draft else self.draft]
        if not review.confirmed:
            return self._changed(replaced, "replaced", review.saved_at, review.reviewer, draft=review)
        replaced.insert(0, self.confirmed)
        return self._changed(replaced, "replaced", review.saved_at, review.reviewer, confirmed=review, draft=None)

    def with_conflict(self, refused: Review) -> "Reviews":
        past = PastReview(review=refused, fate="conflict", at=refused.saved_at, by=refused.reviewer)
        return self.model_copy(update={"history": [*self.history, past]})

    def without_draft(self, by: str = "") -> "Reviews":
        return self._changed([self.draft], "discarded", datetime.now(UTC), by, draft=None) if self.draft else self

    def without_confirmed(self, by: str = "") -> "Reviews":
        if not self.confirmed:
            return self
        return self._changed([self.confirmed], "withdrawn", datetime.now(UTC), by, confirmed=None)

    def _changed(
        self, ended: Iterable[Review | None], fate: Fate, at: datetime, by: str, **standing: Review | None
    ) -> "Reviews":
        past = [PastReview(review=review, fate=fate, at=at, by=by) for review in ended if review]
        return self.model_copy(update={"revision": self.revision + 1, "history": [*self.history, *past], **standing})
