"""What grading one image, or one core of a tissue microarray, found. Stored as `result.json`."""

import base64
import json
from collections.abc import Sequence
from html import escape
from importlib import import_module
from pathlib import PurePath
from typing import Any, Literal

import shapely
from pydantic import Field, InstanceOf

from gleason.files import StrPath, as_text, checksum
from gleason.labels import ClassSet, css_colour
from gleason.pictures import fitted, from_jpeg, tinted, to_jpeg
from gleason.records import FORMAT, FormatVersion
from gleason.results.corrections import UNGRADED_CANCER
from gleason.results.findings import FlatRow, Focus, Measurements, ReviewReason
from gleason.results.maps import Maps
from gleason.results.provenance import NOMINAL_SCALE, Bounds, ModelInfo, Settings, SlideInfo
from gleason.version import __version__

NOTICE = "For research use only. Not for diagnosis."

UNEXAMINED_STATUSES = ("not_gradable", "failed", "pending")
"""Those of a slide that could hold cancer, and has no answer."""
_NOTEBOOK_SIDE = 800

Status = Literal["graded", "no_tissue", "not_gradable", "failed", "pending"]
Circle = tuple[float, float, float]
"""The x and y of its centre, and its radius, in level-0 pixels."""


class Result(Measurements):
    format_version: FormatVersion = FORMAT
    product_version: str = __version__
    notice: str = NOTICE
    image: str
    """The path as it was given."""
    path: str = ""
    """The absolute path at which the slide was last seen."""
    core: str = ""
    """A TMA position, such as `B7`."""
    core_circle: Circle | None = None
    patient: str = ""
    case: str = ""
    part: str = ""
    block: str = ""
    status: Status
    group_probabilities: list[float] = []
    """Of benign, then of Grade Groups 1 to 5. Empty where the model or the rule gives none."""
    cancer_probability: float | None = None
    """None under the max rule, which weighs nothing."""
    review_reasons: list[ReviewReason] = []
    notes: list[str] = []
    foci: list[Focus] = []
    slide: SlideInfo | None = None
    model: ModelInfo
    settings: Settings
    content: str = ""
    """The slide's `content_id`, if it was graded in a cohort."""
    sample: str = ""
    """The `sampled_id` of its largest file."""
    maps: InstanceOf[Maps] | None = Field(None, exclude=True, repr=False)

    @classmethod
    def blank(cls, image: str, status: Status, cause: str = "", **fields: Any) -> "Result":
        """A result that says only what came of `image`, and why."""
        notes = [as_text(as_sentence(cause))] if cause else []
        return cls(image=as_text(image), status=status, notes=notes, **fields)

    def with_remarks(self, reasons: Sequence[ReviewReason] = (), notes: Sequence[str] = ()) -> "Result":
        remarks = {"review_reasons": [*self.review_reasons, *reasons], "notes": [*self.notes, *notes]}
        return self.model_copy(update=remarks)

    def as_far_as_scale_allows(self) -> "Result":
        """Without any length or area, if the slide's true scale is not known."""
        if self.status != "graded" or not self.slide or self.slide.mpp_source != NOMINAL_SCALE:
            return self
        parts = {name: [part.without_sizes() for part in getattr(self, name)] for name in ("cores", "nodules")}
        foci = [focus.model_copy(update={"area_mm2": None}) for focus in self.foci]
        return self.without_sizes().model_copy(update=parts | {"foci": foci})

    @property
    def needs_review(self) -> bool:
        return bool(self.review_reasons)

    @property
    def suspicious_places(self) -> list[Bounds]:
        return [place for reason in self.review_reasons if reason.kind == "suspicious" for place in reason.places]

    @property
    def message(self) -> str:
        sentences = [*(reason.text for reason in self.review_reasons), self.grade_note, *self.notes]
        return " ".join(filter(None, sentences))

    @property
    def outlined_foci(self) -> list[tuple[Focus, shapely.Geometry]]:
        """In cells of the maps' lattice. Empty without the maps."""
        return [(focus, self.maps.focus_outlines[focus.number]) for focus in self.foci] if self.maps else []

    @property
    def fingerprint(self) -> str:
        """Changes with all that was found, but not with where the slide is or whose it is."""
        identity = {"image", "path", "core", "patient", "case", "part", "block", "content", "sample"}
        return checksum(self.model_dump_json(exclude={"product_version", *identity}, exclude_defaults=True))[:12]

    @property
    def digest(self) -> str:
        """Of the foci. Unlike the fingerprint, it is the same in every release: by it, a review knows its result."""
        # Spelled out, so that a field added in a later release does not orphan every stored review.
        foci = [(focus.name, focus.area_mm2, focus.bounds) for focus in self.foci]
        cores = [(core.number, core.tissue_mm2) for core in self.cores]
        settings = (self.settings.specimen, self.settings.rule, self.model.checksum)
        score = "benign" if self.score == "suspicious" else self.score
        return checksum(json.dumps([self.status, score, foci, cores, settings]))

    @property
    def title(self) -> str:
        return f"{self.file_name} · {self.core}" if self.core else self.file_name

    @property
    def file_name(self) -> str:
        return PurePath(self.image).name

    @property
    def classes(self) -> ClassSet:
        return self.model.classes

    @property
    def verdict(self) -> str:
        """The answer in a word or two, such as `3+4`, `suspicious` or `not gradable`."""
        return verdict_of(self, self.status)

    @property
    def core_rows(self) -> list[FlatRow]:
        return [core.as_row() for core in self.cores]

    @property
    def focus_rows(self) -> list[FlatRow]:
        return [focus.as_row() for focus in self.foci]

    def picture(self, side: int, *, is_tinted: bool = True) -> bytes:
        """A JPEG of the overview that fits `side` pixels, with the tumour in the colours of its classes."""
        assert self.maps
        overview, cancers = fitted(from_jpeg(self.maps.overview, side), side), (*self.classes.cancers, UNGRADED_CANCER)
        return to_jpeg(tinted(overview, self.maps.classes, cancers) if is_tinted else overview)

    def save(self, folder: StrPath, *, asap: bool = False) -> None:
        """Write the result with its maps and exports into `folder`, from which `load_result` reads it."""
        import_module("gleason.cohort.saving").save_alone(self, folder, asap=asap)  # records touch no file themselves

    def __repr__(self) -> str:
        return f"<Result {self.title}: {self.verdict}{', needs review' if self.needs_review else ''}>"

    __str__ = __repr__

    def _repr_html_(self) -> str:
        """For a notebook: the answer, the slide under its patterns with their legend, and the message."""
        parts, cancers = [f"<strong>{escape(self.title)}: {self.verdict}</strong>"], self.classes.cancers
        if self.maps and self.maps.overview:
            source = f"data:image/jpeg;base64,{base64.b64encode(self.picture(_NOTEBOOK_SIDE)).decode()}"
            legend = (f'<span style="color: {css_colour(each.colour)}">■</span> {each.title}' for each in cancers)
            parts += [f'<img src="{source}" alt="The slide with its Gleason patterns">', " ".join(legend)]
        parts += [escape(paragraph) for paragraph in (self.message, NOTICE) if paragraph]
        return "<div>" + "".join(f"<p>{part}</p>" for part in parts) + "</div>"


def as_sentence(message: str) -> str:
    return f"{message[:1].upper()}{message[1:].rstrip('.')}."


def verdict_of(findings: Measurements, status: Status) -> str:
    if status != "graded":
        return status.replace("_", " ")
    if findings.suspicious:
        return "suspicious"
    return findings.score or findings.call or "no tissue"
