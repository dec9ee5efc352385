"""The columns of `summary.csv`: the model's findings, and beside them the review's."""

from gleason.labels import PATTERNS
from gleason.results import Measurements, Row
from gleason.results.corrections import Assessment

_ANSWERS = {Assessment.PRESENT: True, Assessment.ABSENT: False, Assessment.NOT_ASSESSED: None}
_GRADE = ("score", "grade_group", "tissue_mm2", "tumour_mm2")
_PERCENTS = tuple(f"pattern_{pattern}_percent" for pattern in PATTERNS)
_LENGTHS = ("length_mm", "tumour_length_mm", "involved_percent", "tumour_span_mm", "span_percent")
_COUNTS = ("cores", "positive_cores", "repeated_cores")
_PROBABILITIES = ("p_benign", *(f"p_group_{group}" for group in range(1, 6)))
_REVIEWED = tuple(f"reviewed_{name}" for name in ("call", *_GRADE, *_PERCENTS, *_LENGTHS, *_COUNTS))
COLUMNS = (
    *("image", "core", "status", "call", *_GRADE, *_PERCENTS, "needs_review", "message", "folder"),
    *("patient", "case", "part", *_LENGTHS, *_COUNTS, *_PROBABILITIES, "specimen", "model"),
    *("review", *_REVIEWED, "cribriform", "intraductal", "review_note"),
    *("cancer_probability", "unexamined_mm2"),
    *("reviewed_unexamined_mm2", "reviewer", "reviewed_at", "has_draft", "copy_of"),
)


def summary_rows(row: Row) -> list[dict[str, str]]:
    """One for the slide's file, and one for each copy of it."""
    return [summary_row(row.for_file(copy)) for copy in ("", *row.copies)]


def summary_row(row: Row) -> dict[str, str]:
    names = ("image", "core", "status", "message", "folder", "patient", "case", "part", "specimen", "model")
    fields = {name: getattr(row, name) for name in names} | _findings(row.findings)
    fields["needs_review"] = bool(row.reasons or row.flags)
    fields |= {"cancer_probability": row.cancer_probability, "copy_of": row.copy_of}
    fields |= dict(zip(_PROBABILITIES, row.group_probabilities, strict=False))
    if review := row.confirmed or row.draft:
        fields |= {f"reviewed_{name}": value for name, value in _findings(review.measured).items()}
        fields |= {
            "review": row.review_state,
            "review_note": review.note,
            "cribriform": _ANSWERS[review.cribriform],
            "intraductal": _ANSWERS[review.intraductal],
            "reviewer": review.reviewer,
            "reviewed_at": review.saved_at.isoformat(timespec="seconds"),
            "has_draft": row.draft is not None,
        }
    return {name: _text(fields.get(name)) for name in COLUMNS}


def _findings(measured: Measurements) -> dict[str, object]:
    fields = {name: getattr(measured, name) for name in (*_GRADE, *_LENGTHS, "call")}
    fields |= {name: measured.percent.get(str(pattern)) for name, pattern in zip(_PERCENTS, PATTERNS, strict=True)}
    if measured.tissue_mm2 is not None:
        fields["unexamined_mm2"] = measured.total_unexamined_mm2
    if cores := measured.needle_cores:
        numbers = {core.number for core in cores}
        fields["cores"] = len(measured.counted_cores)
        fields["repeated_cores"] = sum(core.repeats in numbers for core in cores)
        if measured.tumour_mm2 is not None:  # a reviewer may score cancer without marking it
            fields["positive_cores"] = measured.positive_cores
    return fields


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return str(value)
