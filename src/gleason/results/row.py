"""A result with its reviews and its place in a cohort. Every table, page and export is made of these."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar

from pydantic import Field

from gleason.records import Record
from gleason.results.findings import Measurements
from gleason.results.folder import slide_folder
from gleason.results.result import Result, Status
from gleason.results.review import Review, Reviews
from gleason.results.slide_record import Copy, PartKey
from gleason.scoring import Specimen

M = TypeVar("M", bound=Measurements)


class Row(Record):
    folder: str
    """Relative to the cohort's folder, with forward slashes."""
    result: Result
    name: str = ""
    """What tells its slide from others of the same file name, if there are any."""
    reviews: Reviews = Reviews()
    basis: Result | None = Field(None, exclude=True)
    """Only in a whole row: the result that the confirmed review was made on."""
    version: str = ""
    """What a save of its review must be based on."""
    flags: list[str] = []
    """Reasons for review that lie outside its result. A confirmation does not answer them by itself."""
    second_opinion: str = ""
    """How a result that the reviewer did not start from differs from their reading."""
    carried: dict[str, str] = {}
    """The manifest's other columns. They may hold the diagnosis, and go into tables only."""
    copies: list[Copy] = []
    copy_of: str = ""
    """Only in a row from `for_file`: the image that counts in its place."""
    awaited_by: list[str] = []
    """For a microarray whose cores were not graded, the patients on its map."""
    replaces_in: list[PartKey] = []
    """For a slide of no case, the parts in which it has replaced a slide's file."""
    stamp: str = ""
    """Changes with all that was read from its slide's folder."""

    @classmethod
    def of(cls, result: Result, folder: str, reviews: Reviews | None = None, flags: Sequence[str] = ()) -> "Row":
        """`reviews` must have their outlines."""
        reviews = reviews or Reviews()
        return cls(
            folder=folder,
            result=result,
            reviews=reviews,
            version=reviews.version(result),
            flags=[*flags, *_open_questions(result, reviews)],
            second_opinion=_second_opinion(reviews.confirmed, result) if reviews.confirmed else "",
        )

    def without_shapes(self) -> "Row":
        """Light enough to hold ten thousand. It has no foci, no outlines, and of its history only withdrawals."""
        result = _without_axes(self.result).model_copy(update={"foci": [], "maps": None})
        withdrawn = [past for past in self.reviews.history if past.fate == "withdrawn"]
        reviews = {
            "confirmed": self.confirmed and _without_outlines(self.confirmed),
            "draft": self.draft and _without_outlines(self.draft),
            "others": list(map(_without_outlines, self.reviews.others)),
            "blind_drafts": list(map(_without_outlines, self.reviews.blind_drafts)),
            "history": [past.model_copy(update={"review": _without_outlines(past.review)}) for past in withdrawn],
        }
        return self.model_copy(update={"result": result, "reviews": self.reviews.model_copy(update=reviews)})

    def for_file(self, copy: Copy | None = None) -> "Row":
        """The row of the slide's own file, or of one of its `copies`, with a note that names the other."""
        if not self.copies:
            return self
        other = self.result.image if copy else self.copies[0].image
        more = f" and {len(self.copies) - 1} more" if len(self.copies) > 1 else ""
        note = f"The file is identical to {other}{more}, and counts once in cases and totals."
        result = self.result.model_copy(update={"notes": [note, *self.result.notes]})
        if not copy:
            return self.model_copy(update={"result": result})
        result = result.model_copy(update={"image": copy.image, "path": copy.path})
        return self.model_copy(update={"result": result, "copy_of": other, "carried": copy.carried})

    @property
    def confirmed(self) -> Review | None:
        return self.reviews.confirmed

    @property
    def draft(self) -> Review | None:
        return self.reviews.draft

    @property
    def review_state(self) -> str:
        return "confirmed" if self.confirmed else "draft" if self.draft else ""

    @property
    def slide_folder(self) -> str:
        return slide_folder(self.folder)

    @property
    def title(self) -> str:
        return " · ".join(filter(None, [self.name or self.result.file_name, self.result.core]))

    @property
    def case_key(self) -> tuple[str, str]:
        return self.result.patient, self.result.case

    @property
    def place(self) -> tuple[str, str]:
        return self.result.part, self.result.block

    @property
    def message(self) -> str:
        return " ".join(filter(None, [*self.flags, self.second_opinion, self.result.message]))

    @property
    def awaits_review(self) -> bool:
        return bool(self.flags or (self.result.needs_review and not self.confirmed))

    @property
    def final(self) -> Measurements:
        """The findings that count: the confirmed review's, or else the model's."""
        return self.confirmed.measured if self.confirmed else self.result

    @property
    def specimen(self) -> Specimen:
        """That of `final`."""
        return (self.confirmed and self.confirmed.specimen) or self.result.settings.specimen

    @property
    def final_status(self) -> Status:
        """The status that goes with `final`: a reviewer may score a failed slide, or exclude all of a graded one."""
        if not self.confirmed:
            return self.result.status
        if self.final.call:
            return "graded"
        if self.final.tissue_mm2 is None and self.result.status != "graded":  # the reading says nothing
            return self.result.status
        is_empty = self.final.tissue_mm2 == 0 and not self.final.total_unexamined_mm2
        # With an open question it is not "no_tissue", or its case could pass for benign.
        is_questioned = self.result.status in ("graded", "not_gradable") and bool(self.flags)
        return "no_tissue" if is_empty and not is_questioned else "not_gradable"


def rows_by_slide(rows: Iterable[Row]) -> defaultdict[str, list[Row]]:
    """The rows under the folder of each slide: one, or a microarray's many."""
    slides = defaultdict(list)
    for row in rows:
        slides[row.slide_folder].append(row)
    return slides


def _open_questions(result: Result, reviews: Reviews) -> Iterator[str]:
    reading = reviews.confirmed
    yield from reviews.dispute_flags
    if not reading and result.status == "no_tissue" and result.case and not result.core:
        yield "The scanner may have missed the tissue: look at the glass, and scan it again or confirm this slide."
    if reading and not (reading.measured.call or reading.outlines):
        is_new = result.status == "not_gradable" and not reading.is_for(result)
        if result.status == "graded" or is_new:
            yield "It was confirmed with no answer, and has been graded since: review the new result."


def _second_opinion(reading: Review, result: Result) -> str:
    if reading.basis in (result.fingerprint, result.digest[:12]) or result.status in ("failed", "pending"):
        return ""
    if not reading.is_at_scale_of(result):
        return f"The reading ({reading.verdict}) was measured at another scale. The model now says {result.verdict}."
    if reading.agrees_with(result):
        return ""
    return f"Second opinion: the model says {result.verdict}. The reading ({reading.verdict}) stands."


def _without_axes(measured: M) -> M:
    return measured.model_copy(update={"cores": [core.model_copy(update={"axis": []}) for core in measured.cores]})


def _without_outlines(review: Review) -> Review:
    return review.model_copy(update={"outlines": [], "core_outlines": [], "measured": _without_axes(review.measured)})
