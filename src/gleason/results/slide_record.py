"""What a slide is, whom it belongs to and how it was graded. Stored as `slide.json`, beside its results."""

import math
from collections.abc import Iterable

from pydantic import Field

from gleason.records import FORMAT, FormatVersion, Record
from gleason.results.folder import FAILED
from gleason.results.result import Circle, Result
from gleason.scoring import Specimen

PartKey = tuple[str, str, str]
"""A patient, a case, and its part if it has parts."""


class Position(Record):
    """A core of a microarray. Its name may change with the map; its place on the glass does not."""

    name: str = Field(pattern=r"^[A-Za-z0-9_-]+$")
    circle: Circle
    patient: str = ""

    @classmethod
    def of(cls, result: Result) -> "Position":
        assert result.core_circle
        return cls(name=result.core, circle=result.core_circle, patient=result.patient)

    def holds(self, x: float, y: float) -> bool:
        return math.dist(self.circle[:2], (x, y)) <= self.circle[2]


class Copy(Record):
    """A file that a run named beside an identical one."""

    image: str
    path: str
    carried: dict[str, str] = {}


class SlideRecord(Record):
    format_version: FormatVersion = FORMAT
    order: int = 0
    """Its place in the tables."""

    content: str = ""
    """The `content_id` of its files. Empty until they have been read, and for a slide graded in format 1."""
    sample: str = ""
    """The `sampled_id` of its largest file. Empty if that was never seen."""
    stamp: str = ""
    """The `file_stamp` of its files when they were last known to be this slide."""

    image: str = ""
    """The path as it was last given."""
    path: str = ""
    path_from_out: str = ""
    """By which it is found when a whole project has moved."""
    former_paths: list[str] = []
    """Wherever else it has been, or was named."""
    copies: list[Copy] = []
    """Those of the last run that named it. Each has a line in `summary.csv`, and counts nowhere."""

    patient: str = ""
    case: str = ""
    part: str = ""
    block: str = ""
    carried: dict[str, str] = {}
    """The manifest's other columns."""
    specimen: Specimen | None = None
    """What it was last graded as. If the record does not say, its results do."""
    mpp: float | None = None
    """The scale that was given in place of the file's own."""
    is_mpp_listed: bool = True
    """Whether a manifest gave it. If so, or if the file `lacks_scale`, it outlasts its run."""
    lacks_scale: bool = False
    tma_map: str = ""
    tma_map_content: str = ""
    mapped_patients: list[str] = []
    """All that its map names, whether or not their cores were found."""

    replaces_in: list[PartKey] = []
    """The parts in which it has replaced a slide's file. They are incomplete until it has a case of its own."""
    has_result: bool = False
    """Until it has, its row is that of its last failure, unless it `is_pending`."""
    is_pending: bool = False
    """No run has reached it yet. It is on record so that its case cannot pass for benign."""
    positions: list[Position] = []
    """Empty unless it is a microarray."""
    examined_with: str = ""
    """A checksum of all that decides its examination. While that holds, its pixels need not be read again."""
    graded_with: str = ""
    """A checksum of all that decides its results. While that holds, a rerun skips it."""
    is_superseded: bool = False
    """Format 1 stored a slide again when it moved. Such a folder is kept, but is in no table."""

    @property
    def owner(self) -> str:
        return self.patient or self.case

    @property
    def parts(self) -> set[PartKey]:
        """Its own, and the cases of a microarray's patients."""
        patients = {*self.mapped_patients, *(position.patient for position in self.positions)} - {""}
        own = {(self.patient, self.case, self.part)} if self.case else set()
        return own | {(patient, patient, self.part) for patient in patients}

    @property
    def affected_parts(self) -> set[PartKey]:
        """Those that are incomplete without it: its own or, while it has none, those in which it replaced a file."""
        return self.parts or set(self.replaces_in)

    @property
    def inner_folders(self) -> list[str]:
        """Where its results are, within its folder."""
        return [position.name for position in self.positions] or [""]

    def result_folders(self, name: str) -> list[str]:
        """The folders that stand for it in the tables, if its own is called `name`."""
        if self.is_superseded:
            return []
        if not self.has_result and not self.is_pending:
            return [f"{name}/{FAILED}"]
        return [f"{name}/{position.name}" for position in self.positions] or [name]

    def position(self, name: str) -> Position | None:
        return next((position for position in self.positions if position.name == name), None)

    def ids_at(self, position: Position | None) -> dict[str, str]:
        """The patient, case, part and block of the slide, or of one of its cores."""
        mapped = position.patient if position else ""
        return {"patient": mapped or self.patient, "case": mapped or self.case, "part": self.part, "block": self.block}

    def identify(self, result: Result) -> Result:
        """One of the slide's results, with its present path and patient."""
        own = {"image": self.image, "path": self.path, "content": self.content, "sample": self.sample}
        return result.model_copy(update=own | self.ids_at(self.position(result.core)))


def with_patients_from(earlier: list[Position], positions: Iterable[Position]) -> list[Position]:
    """`positions`, each with its own patient or else that of the earlier one at the same place."""
    filled = []
    for position in positions:
        patients = (each.patient for each in earlier if position.holds(*each.circle[:2]))
        filled.append(position.model_copy(update={"patient": position.patient or next(patients, "")}))
    return filled
