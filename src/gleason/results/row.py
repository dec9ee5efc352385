"""A result with its reviews and its place in a cohort. Every table, page and export is made of these."""

from collections.abc import Sequence
from typing import TypeVar

from gleason.records import Record
from gleason.results.findings import Measurements
from gleason.results.folder import slide_folder
from gleason.results.result import Result, Status, verdict_of
from gleason.results.review import Review, Reviews
from gleason.results.slide_record import Copy

M = TypeVar("M", bound=Measurements)


class Row(Record):
    folder: str
    """Relative to the cohort's folder, with forward slashes."""
    result: Result
    confirmed: Review | None = None
    draft: Review | None = None
    review_state: str = ""
    version: str = ""
    """What a save of its review must be based on."""
    flags: list[str] = []
    """Reasons for review that an earlier confirmation does not answer."""
    copies: list[Copy] = []
    copy_of: str = ""
    """Only in a row from `for_file`: the image that counts in its place."""
    awaited_by: list[str] = []
    """For a microarray whose cores were not graded, the patients on its map."""
    stamp: str = ""
    """Changes with all that was read from its slide's folder."""

    @classmethod
    def of(cls, result: Result, folder: str, reviews: Reviews | None = None, flags: Sequence[str] = ()) -> "Row":
        reviews = reviews or Reviews()
        doubt = _doubt_after_regrade(reviews.confirmed, result) if reviews.confirmed else ""
        return cls(
            folder=folder,
            result=result,
            confirmed=reviews.confirmed,
            draft=reviews.draft,
            review_state=reviews.current.state(result) if reviews.current else "",
            version=reviews.version(result),
            flags=[*flags, doubt] if doubt else list(flags),
        )

    def without_shapes(self) -> "Row":
        """Light enough to hold ten thousand. Its result has lost its foci, and with them its true `digest`."""
        result = _without_axes(self.result).model_copy(update={"foci": [], "maps": None})
        reviews = {"confirmed": _without_outlines(self.confirmed), "draft": _without_outlines(self.draft)}
        return self.model_copy(update={"result": result, **reviews})

    def for_file(self, copy: Copy | None = None) -> "Row":
        """The row of the slide's own file, or of one of its `copies`, with a note that names the other."""
        if not self.copies:
            return self
        other = self.result.image if copy else self.copies[0].image
        more = f" and {len(self.copies) - 1} more" if len(self.copies) > 1 else ""
        note = f"The file is identical to {other}{more}, and counts once in cases and totals."
        result = self.result.model_copy(update={**dict(copy or {}), "notes": [note, *self.result.notes]})
        return self.model_copy(update={"result": result, "copy_of": other if copy else ""})

    @property
    def slide_folder(self) -> str:
        return slide_folder(self.folder)

    @property
    def title(self) -> str:
        return self.result.title

    @property
    def case_key(self) -> tuple[str, str]:
        return self.result.patient, self.result.case

    @property
    def message(self) -> str:
        return " ".join(filter(None, [*self.flags, self.result.message]))

    @property
    def awaits_review(self) -> bool:
        return bool(self.flags or (self.result.needs_review and not self.confirmed))

    @property
    def is_reviewed(self) -> bool:
        """False after a regrade too, since the reviewer has not seen the new foci."""
        return self.review_state == "confirmed"

    @property
    def final(self) -> Measurements:
        """The findings that count: the confirmed review's, or else the model's."""
        return self.confirmed.measured if self.confirmed else self.result

    @property
    def final_status(self) -> Status:
        """The status that goes with `final`: a reviewer may score a failed slide, or exclude all of a graded one."""
        if not self.confirmed:
            return self.result.status
        if self.final.call:
            return "graded"
        if self.result.status != "graded":
            return self.result.status
        return "no_tissue" if self.final.tissue_mm2 == 0 and not self.final.total_unexamined_mm2 else "not_gradable"


def _doubt_after_regrade(review: Review, result: Result) -> str:
    """Why a confirmed review should be looked at again, if it should. It stands meanwhile."""
    if review.is_for(result) or result.status in ("failed", "pending"):
        return ""
    if not review.is_at_scale_of(result):
        return "Its review was confirmed at another scale, and stands until it is confirmed again."
    if result.suspicious or (result.score, result.grade_group) != (review.measured.score, review.measured.grade_group):
        answer = verdict_of(review.measured, "graded")
        return f"Its review ({answer}) is of an earlier result, and stands; the model now says {result.verdict}."
    if result.total_unexamined_mm2 > review.measured.total_unexamined_mm2 and result.needs_review:
        return "Its review is of an earlier result, and stands; more of its tissue now counts as unexamined."
    return ""


def _without_axes(measured: M) -> M:
    return measured.model_copy(update={"cores": [core.model_copy(update={"axis": []}) for core in measured.cores]})


def _without_outlines(review: Review | None) -> Review | None:
    if review is None:
        return None
    return review.model_copy(update={"outlines": [], "core_outlines": [], "measured": _without_axes(review.measured)})
