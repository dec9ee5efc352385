"""What people made of a result. Stored apart from it, so that grading again never touches it."""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Literal

from gleason.records import FORMAT, FormatVersion, Record
from gleason.results.corrections import Assessments, Corrections
from gleason.results.findings import Measurements
from gleason.results.result import Result, verdict_of
from gleason.scoring import Specimen

Fate = Literal["replaced", "discarded", "withdrawn", "conflict"]


class Review(Corrections):
    """A draft, or once it is confirmed, a reading. The result that it was made on is frozen with it."""

    result_digest: str
    mpp: tuple[float, float] | None = None
    """The scale of the result that was reviewed. Reviews of format 1 do not say."""
    specimen: Specimen | None = None
    """What that result took the slide for. Reviews of formats 1 and 2 say so only by their cores or nodules."""
    saved_at: datetime
    measured: Measurements
    """The figures as they were saved."""

    @property
    def verdict(self) -> str:
        return verdict_of(self.measured, "graded") if self.measured.call else "no score"

    @property
    def assessed(self) -> Assessments:
        """What reports give: the ticks, with what the map adds. They stay apart, so no answer outlasts its outline."""
        return self.as_mapped(self.measured)

    def is_by(self, reader: str) -> bool:
        return self.reviewer.strip().casefold() == reader.strip().casefold()

    def is_at_scale_of(self, result: Result) -> bool:
        return self.mpp is None or result.slide is None or self.mpp == result.slide.mpp

    def is_for(self, result: Result) -> bool:
        return self.result_digest == result.digest and self.is_at_scale_of(result)

    def agrees_with(self, other: Measurements) -> bool:
        """In the answer and the Grade Group."""
        return (self.measured.call, self.measured.grade_group) == (other.call, other.grade_group)


class PastReview(Record):
    """A review that no longer counts, or one that was refused because another had been saved first."""

    review: Review
    fate: Fate
    at: datetime
    by: str = ""


class Reviews(Record):
    """Every review of one slide, or of one core of a microarray. Each change returns a new record."""

    format_version: FormatVersion = FORMAT
    content: str = ""
    sample: str = ""
    """These two name the slide, as in `SlideRecord`, so that the reviews outlast its folder."""
    revision: int = 0
    """Counts the changes to the readings and to `draft`."""
    confirmed: Review | None = None
    """The reading that stands: the latest, or the one that a disagreement was settled for."""
    others: list[Review] = []
    """The reading of each other reader, oldest first."""
    settled_by: str = ""
    draft: Review | None = None
    blind_drafts: list[Review] = []
    """One for each reader, who alone is shown it."""
    history: list[PastReview] = []
    """Oldest first."""

    @property
    def current(self) -> Review | None:
        """The review that tables and reports show."""
        return self.confirmed or self.draft

    @property
    def latest(self) -> Review | None:
        return self.draft or self.confirmed

    @property
    def readings(self) -> list[Review]:
        """One for each reader. The last stands."""
        return [*self.others, self.confirmed] if self.confirmed else []

    @property
    def every(self) -> list[Review]:
        drafts = [self.draft] if self.draft else []
        return [*self.readings, *drafts, *self.blind_drafts, *(past.review for past in self.history)]

    @property
    def is_disputed(self) -> bool:
        return not self.settled_by and not all(other.agrees_with(self.readings[-1].measured) for other in self.others)

    @property
    def dispute_flags(self) -> list[str]:
        return [f"The readers disagree ({self.in_words})."] if self.is_disputed else []

    @property
    def in_words(self) -> str:
        """The readings, as in `A: 3+4, blind; B: 4+3`."""
        return "; ".join(
            f"{each.reviewer or 'unnamed'}: {each.verdict}{', blind' if each.blind else ''}" for each in self.readings
        )

    def reading_of(self, reader: str) -> Review | None:
        return next((reading for reading in self.readings if reading.is_by(reader)), None)

    def latest_of(self, reader: str) -> Review | None:
        return self.draft if self.draft and self.draft.is_by(reader) else self.reading_of(reader)

    def start_for(self, reader: str) -> Review | None:
        """The review that `reader` goes on working from."""
        return self.draft or self.reading_of(reader) or self.confirmed

    def was_read_by(self, reader: str) -> bool:
        withdrawn = [past.review for past in self.history if past.fate == "withdrawn"]
        return bool(reader) and any(reading.is_by(reader) for reading in (*self.readings, *withdrawn))

    def seen_blind_by(self, reader: str) -> "Reviews":
        """Their own blind work alone, with a revision that no other reader changes."""
        draft = next((each for each in self.blind_drafts if each.is_by(reader)), None)
        history = [past for past in self.history if past.review.blind and past.review.is_by(reader)]
        return Reviews(revision=round(draft.saved_at.timestamp() * 1e6) if draft else 0, draft=draft, history=history)

    def origin(self, reading: Review, basis: Result) -> str:
        """Whether it was read `blind`, or else `corrected` or `accepted` the model's score and tumour in `basis`."""
        if reading.blind:
            return "blind"
        is_clean_map = any(each.blind and each.basis == reading.basis for each in self.every)
        names = ("call", "score", "grade_group", "tumour_mm2", "percent")
        is_unchanged = all(getattr(reading.measured, name) == getattr(basis, name) for name in names)
        return "accepted" if is_unchanged and not is_clean_map else "corrected"

    def version(self, result: Result) -> str:
        """Changes with these reviews and with the result: what a save must be based on."""
        return f"{self.revision}-{result.fingerprint}"

    def with_draft(self, draft: Review | None, fate: Fate | None, by: str = "", *, blind: bool = False) -> "Reviews":
        """With another draft, or none. Without a `fate`, the last one is merely continued, and is not kept."""
        if blind:
            last, others = self.seen_blind_by(by).draft, [each for each in self.blind_drafts if not each.is_by(by)]
            changed = self.model_copy(update={"blind_drafts": [*others, draft] if draft else others})
        else:
            last, changed = self.draft, self.model_copy(update={"draft": draft, "revision": self.revision + 1})
        if not (last or draft):
            return self
        return changed._keeping([last], fate, by) if fate else changed

    def with_review(self, review: Review, *, continues_draft: bool) -> "Reviews":
        """A draft touches no reading. A reading replaces its own reader's, and a nameless one that they could see."""
        fate: Fate | None = None if continues_draft else "replaced"
        if not review.confirmed:
            return self.with_draft(review, fate, review.reviewer, blind=review.blind)
        replaced = [
            each for each in self.readings if each.is_by(review.reviewer) or not (each.reviewer or review.blind)
        ]
        changed = self._keeping(replaced, "replaced", review.reviewer)
        changed = changed.with_draft(None, fate, review.reviewer, blind=review.blind)
        changed = changed.with_draft(None, "replaced", review.reviewer, blind=True)  # if it was begun blind
        if any(each.blind and each.measured == review.measured for each in replaced):  # as when a note is added
            review = review.model_copy(update={"blind": True})
        is_still_settled = self.confirmed is not None and review.agrees_with(self.confirmed.measured)
        readings = [*(each for each in self.readings if each not in replaced), review]
        return changed._with_readings(readings, self.settled_by if is_still_settled else "")

    def with_conflict(self, refused: Review) -> "Reviews":
        return self._keeping([refused], "conflict", refused.reviewer)

    def without_reading(self, reading: Review, by: str) -> "Reviews":
        readings = [each for each in self.readings if each is not reading]
        settled_by = "" if reading is self.confirmed else self.settled_by
        return self._keeping([reading], "withdrawn", by)._with_readings(readings, settled_by)

    def settled_for(self, reading: Review, by: str) -> "Reviews":
        """With `reading` as the one that stands. No reading changes."""
        return self._with_readings([*(each for each in self.readings if each is not reading), reading], by)

    def _with_readings(self, readings: list[Review], settled_by: str) -> "Reviews":
        standing = {"confirmed": readings[-1] if readings else None, "others": readings[:-1]}
        return self.model_copy(update={"revision": self.revision + 1, "settled_by": settled_by, **standing})

    def _keeping(self, ended: Iterable[Review | None], fate: Fate, by: str) -> "Reviews":
        past = [PastReview(review=review, fate=fate, at=datetime.now(UTC), by=by) for review in ended if review]
        return self.model_copy(update={"history": [*self.history, *past]})
