"""Changing one slide's reviews, and keeping a frozen copy of every result that they were made on."""

from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from gleason.cohort.reviews import review_files, review_path, reviews_or_none, write_reviews
from gleason.cohort.storage import is_stored, read_result, result_of, result_or_stand_in
from gleason.errors import GleasonError, UsageError
from gleason.files import unused_name, write_atomically
from gleason.grading.corrections import contradictions, remeasure, without_the_model
from gleason.results import Corrections, Result, Review, Reviews, Row
from gleason.results.folder import FROZEN, MAPS, RESULT
from gleason.results.slide_record import SlideRecord


class ConflictError(GleasonError):
    """A review, or its result, changed while somebody was working on it."""


class ReviewFile:
    """The reviews of the result in `out / folder`. Hold the cohort's write lock from reading to changing them.

    `result` takes the place of the stored one, for a caller that is about to replace it.
    """

    def __init__(self, out: Path, folder: str, record: SlideRecord, result: Result | None = None) -> None:
        name, _, core = folder.partition("/")
        self._out, self._folder, self._record = out, folder, record
        self._path = review_path(out, name, record.position(core), review_files(out, name))
        self._result, fault = (result, "") if result else result_or_stand_in(out, folder, record)
        self._is_whole = bool(result or fault)
        self.reviews, self._fault = reviews_or_none(out, self._path, record)

    # What the reviews were made on

    def whole_row(self) -> Row:
        row = Row.of(self._present(), self._folder, self.reviews)
        return row.model_copy(update={"basis": self.basis_of(row.confirmed)}) if row.confirmed else row

    def basis_of(self, corrections: Corrections) -> Result:
        """The result that `corrections` lie on. A map that was replaced before it was frozen is now a clean one."""
        review = self._review_on_same_basis(corrections)
        if review and (frozen := self._frozen(review, with_maps=True)):
            return frozen
        is_clean = not review.is_for(self._result) if review else corrections.blind
        return without_the_model(self._present()) if is_clean else self._present()

    def entries_of(self, review: Review) -> Corrections:
        """What to go on from. If its map is lost, its score is typed, and its word on unseen foci is dropped."""
        if review.is_for(self._frozen(review, with_maps=False) or self._result):
            return review.entries
        score = review.score if review.measured.suspicious else review.measured.score
        return review.entries.model_copy(update={"score": score, "rest_is_benign": False})

    def freeze(self) -> None:
        """Keep the present result for the reviews that were made on it, if that was not done when they were saved."""
        for review in self.reviews.every:
            if review.is_for(self._result) and not self._is_frozen(review):
                with suppress(GleasonError):  # its maps are damaged, so there is nothing to keep
                    self._freeze(review, self._present())

    def _present(self) -> Result:
        if not self._is_whole:
            self._result, self._is_whole = result_of(self._record, self._out / self._folder, with_maps=True), True
        return self._result

    def _seen_by(self, corrections: Corrections) -> Reviews:
        return self.reviews.seen_blind_by(corrections.reviewer) if corrections.blind else self.reviews

    def _review_on_same_basis(self, corrections: Corrections) -> Review | None:
        seen = self._seen_by(corrections)
        if isinstance(corrections, Review) and corrections in self.reviews.every:  # whoever may see it
            return corrections
        if corrections.basis:
            return next((review for review in seen.every if review.basis == corrections.basis), None)
        own = seen.latest_of(corrections.reviewer)  # another's may lie on a clean map, which would pass for benign
        return own if own and own.measured.tissue_mm2 else None  # or else it had no map to go on from

    def _frozen_folder(self, review: Review) -> Path:
        return self._path.with_suffix(FROZEN) / str(review.basis)

    def _is_frozen(self, review: Review) -> bool:
        return is_stored(self._frozen_folder(review) / RESULT)

    def _frozen(self, review: Review, *, with_maps: bool) -> Result | None:
        try:
            frozen = read_result(self._frozen_folder(review), with_maps=with_maps)
        except GleasonError:
            return None
        return self._record.identify(frozen.model_copy(update={"core": self._result.core}))

    def _freeze(self, review: Review, basis: Result) -> None:
        if self._is_frozen(review):  # even if it cannot be read just now
            return
        folder = self._frozen_folder(review)
        if basis.maps:
            write_atomically(folder / MAPS, basis.maps.to_bytes(), durable=True)
        write_atomically(folder / RESULT, basis.model_dump_json(), durable=True)

    # Changing them

    def require_consistent(self, corrections: Corrections) -> None:
        if corrections.confirmed and (found := contradictions(self.basis_of(corrections), corrections)):
            raise UsageError(f"the review contradicts itself, and was not saved: {' '.join(found)}")

    def save(self, corrections: Corrections, based_on: str | None, *, keep_draft: bool = False) -> None:
        seen, basis = self._seen_by(corrections), self.basis_of(corrections)
        review = self.review_of(corrections, basis)
        if self._repeats(review):
            return
        self._freeze(review, basis)
        conflict = _conflict(seen, based_on)
        if based_on and not conflict and self._is_regraded(corrections, review, based_on):
            conflict = "this slide was graded again while you had it open"
        if conflict:
            self._write(self.reviews.with_conflict(review))
            raise ConflictError(f"{conflict}; your changes were not applied, but are in its history")
        if self._changes_nothing(review, seen):
            self.change(self.reviews.with_draft(None, "discarded", review.reviewer, blind=review.blind), None)
            return
        is_own_draft = seen.draft is not None and (seen.draft.is_by(review.reviewer) or not seen.draft.reviewer)
        continues_draft = is_own_draft and based_on is not None and not keep_draft
        self._write(self.reviews.with_review(review, continues_draft=continues_draft))

    def withdraw(self, reader: str, based_on: str | None) -> None:
        """Take back the reader's own reading. Without a name, or if that has none, it is the one that stands."""
        if reading := self.reviews.reading_of(reader) or self.reviews.confirmed:
            if reader and reading.reviewer and not reading.is_by(reader):
                raise UsageError(f"this reading is {reading.reviewer}'s, who alone can withdraw it")
            self.change(self.reviews.without_reading(reading, reader), based_on)

    def settle(self, reader: str, by: str, based_on: str | None) -> None:
        reading = self.reviews.reading_of(reader)
        if not (reading and by):
            raise UsageError("to settle a disagreement, give your name, and that of a reader of this slide")
        self.change(self.reviews.settled_for(reading, by), based_on)

    def change(self, changed: Reviews, based_on: str | None) -> None:
        if changed is self.reviews:
            return
        if conflict := _conflict(self.reviews, based_on):
            raise ConflictError(f"{conflict}; nothing was changed")
        self._write(changed)

    def review_of(self, corrections: Corrections, basis: Result) -> Review:
        """`corrections` as they would be stored, with the figures that follow from them."""
        earlier = self._review_on_same_basis(corrections)
        entered = {name: getattr(corrections, name) for name in Corrections.model_fields}
        return Review(
            **entered | {"basis": earlier.basis if earlier else basis.fingerprint},
            result_digest=basis.digest,
            mpp=basis.slide.mpp if basis.slide else None,
            specimen=basis.settings.specimen,
            saved_at=datetime.now(UTC),
            measured=remeasure(basis, corrections),
        )

    def _repeats(self, review: Review) -> bool:
        """Whether this very review is already saved, as after a double click or a retry."""
        last = self._seen_by(review).start_for(review.reviewer)
        return last is not None and last == review.model_copy(update={"saved_at": last.saved_at, "blind": last.blind})

    def _changes_nothing(self, review: Review, seen: Reviews) -> bool:
        signed = seen.reading_of(review.reviewer) or seen.confirmed
        unchanged = self.entries_of(signed) if signed else Corrections(basis=review.basis)
        return not review.confirmed and review.entries == unchanged

    def _is_regraded(self, corrections: Corrections, review: Review, based_on: str) -> bool:
        """Whether the result that the reviewer saw is gone."""
        if corrections.basis:
            return corrections.basis != review.basis
        return not based_on.endswith(self._result.fingerprint)

    def _write(self, reviews: Reviews) -> None:
        if self._fault:  # somebody may yet recover what it holds
            self._path.rename(unused_name(self._path, "damaged"))
        self.reviews = reviews.model_copy(update={"content": self._record.content, "sample": self._record.sample})
        self._fault = ""
        write_reviews(self._path, self.reviews)


def _conflict(seen: Reviews, based_on: str | None) -> str:
    """What was saved since the version `based_on`, if anything."""
    if based_on is None or based_on.startswith(f"{seen.revision}-"):
        return ""
    by_whom = f"by {seen.latest.reviewer}" if seen.latest and seen.latest.reviewer else "elsewhere"
    return f"its review was changed {by_whom} while you had it open"
