"""The columns of `summary.csv`, with the model's findings beside the review's, and of `cases.csv`."""

from collections.abc import Mapping, Sequence

from gleason.datasets.tables.rows import NO_VALUE, column_name
from gleason.labels import PATTERNS
from gleason.report.case import case_file_stem
from gleason.results import Findings, Measurements, Row
from gleason.results.case import Case, CaseCore, Summary
from gleason.results.corrections import ASSESSMENTS
from gleason.results.findings import LENGTHS

_GRADE = ("score", "grade_group", "tissue_mm2", "tumour_mm2")
_PERCENTS = tuple(f"pattern_{pattern}_percent" for pattern in PATTERNS)
_LENGTHS = ("length_mm", "tumour_length_mm", "involved_percent", "tumour_span_mm", "span_percent")
_COUNTS = ("cores", "positive_cores", "repeated_cores")
_SUBTYPES = ("cribriform_mm2", "cribriform_percent", "cribriform_diameter_mm", "intraductal_mm2")
_PROBABILITIES = ("p_benign", *(f"p_group_{group}" for group in range(1, 6)))
_REVIEWED = tuple(f"reviewed_{name}" for name in ("call", *_GRADE, *_PERCENTS, *_LENGTHS, *_COUNTS))
COLUMNS = (
    *("image", "core", "status", "call", *_GRADE, *_PERCENTS, "needs_review", "message", "folder"),
    *("patient", "case", "part", *_LENGTHS, *_COUNTS, *_PROBABILITIES, "specimen", "model"),
    *("review", *_REVIEWED, "cribriform", "intraductal", "review_note"),
    *("cancer_probability", "unexamined_mm2"),
    *("reviewed_unexamined_mm2", "reviewer", "reviewed_at", "has_draft", "copy_of"),
    *("blind", "readings", "readers_disagree", "settled_by"),
    *(*_SUBTYPES, *(f"reviewed_{name}" for name in _SUBTYPES), "block"),
)
CASE_COLUMNS = (
    *("patient", "case", "part", "images", "graded", "cores", "positive_cores", "highest_score"),
    *("highest_grade_group", "global_score", "global_grade_group", "tissue_mm2", "tumour_mm2"),
    *("needs_review", "reviewed", "message", "call", "pattern_4_percent", "pattern_5_percent"),
    *("length_mm", "tumour_length_mm", "tumour_span_mm", "greatest_involved_percent", "greatest_span_percent"),
    *("unexamined_mm2", "unexamined_images", "histological_type", *ASSESSMENTS, "reviewer", "reviewed_at", "report"),
    *(*_SUBTYPES, "longest_tumour_mm"),
)
CORE_COLUMNS = (
    *("image", "patient", "case", "part", "block", "core", "counted_core", "levels", "is_highest_level"),
    *("call", *_GRADE, *_PERCENTS, *_LENGTHS, "unexamined_mm2", "reviewed", "folder"),
)


def carried_columns(rows: Sequence[Row]) -> dict[str, str]:
    """By its name in the tables, the heading of each of the manifests' other columns. Ours keep their names."""
    columns: dict[str, str] = {}
    files = [row.for_file(copy) for row in rows for copy in (None, *row.copies)]
    for heading in dict.fromkeys(heading for file in files for heading in file.carried):
        name = heading
        while column_name(name) in (*COLUMNS, *CASE_COLUMNS) or name in columns:
            name = f"manifest_{name}"
        columns[name] = heading
    return columns


def summary_rows(row: Row, carried: Mapping[str, str]) -> list[dict[str, str]]:
    """One for the slide's file, and one for each copy of it."""
    files = [row.for_file(copy) for copy in (None, *row.copies)]
    return [_summary_row(file) | _shared_values([file], carried) for file in files]


def case_rows(case: Case, carried: Mapping[str, str] = {}) -> list[dict[str, object]]:
    """A row for the whole case, followed by one for each of its named parts."""
    page = f"cases/{case_file_stem((case.patient, case.name))}.html"
    shared = {"patient": case.patient, "case": case.name, "report": page}
    summaries = (case.whole, *(part for part in case.parts if part.part))
    return [shared | _case_row(summary) | _shared_values(summary.rows, carried) for summary in summaries]


def core_rows(cores: Sequence[CaseCore]) -> list[dict[str, str]]:
    """A row for each core on each slide. The levels of one core have the same `counted_core`."""
    rows = []
    for number, core in enumerate(cores, 1):
        for level in core.levels:
            fields = dict(level.row.result) | level.section.as_row() | {"folder": level.row.folder}
            fields |= {"counted_core": number, "levels": len(core.levels), "is_highest_level": level is core.highest}
            fields["reviewed"] = level.row.confirmed is not None
            rows.append({name: _text(fields.get(name)) for name in CORE_COLUMNS})
    return rows


def _shared_values(rows: Sequence[Row], carried: Mapping[str, str]) -> dict[str, str]:
    """Each carried column's value, if the rows that give one all give the same."""
    cells = {}
    for name, heading in carried.items():
        typed = {row.carried.get(heading, "") for row in rows}
        values = {value for value in typed if not NO_VALUE.fullmatch(value)} or typed
        cells[name] = values.pop() if len(values) == 1 else ""
    return cells


def _summary_row(row: Row) -> dict[str, str]:
    result = row.result
    names = ("image", "core", "status", "patient", "case", "part", "block", "cancer_probability")
    fields = {name: getattr(result, name) for name in names} | _findings(result)
    fields |= {"specimen": result.settings.specimen, "model": result.model.name}
    fields |= {"folder": row.folder, "message": row.message, "copy_of": row.copy_of}
    fields["needs_review"] = result.needs_review or bool(row.flags)
    fields |= dict(zip(_PROBABILITIES, result.group_probabilities, strict=False))
    if review := row.confirmed or row.draft:
        fields |= {f"reviewed_{name}": value for name, value in _findings(review.measured).items()}
        fields |= {
            "review": row.review_state,
            "review_note": review.note,
            "cribriform": review.assessed.cribriform.in_tables,
            "intraductal": review.assessed.intraductal.in_tables,
            "reviewer": review.reviewer,
            "reviewed_at": review.saved_at.isoformat(timespec="seconds"),
            "has_draft": row.draft is not None,
            "blind": review.blind,
            "readings": row.reviews.in_words,
            "readers_disagree": row.reviews.is_disputed,
            "settled_by": row.reviews.settled_by,
        }
    return {name: _text(fields.get(name)) for name in COLUMNS}


def _findings(measured: Measurements) -> dict[str, object]:
    fields = {name: getattr(measured, name) for name in (*_GRADE, *_LENGTHS, *_SUBTYPES, "call")}
    fields |= {name: measured.percent.get(str(pattern)) for name, pattern in zip(_PERCENTS, PATTERNS, strict=True)}
    if measured.suspicious:  # a stored result may also hold the score that its tumour would have
        fields |= {"score": "suspicious", "grade_group": None}
    if measured.tissue_mm2 is not None:
        fields["unexamined_mm2"] = measured.total_unexamined_mm2
    if measured.needle_cores:
        fields |= {"cores": len(measured.counted_cores), "repeated_cores": measured.repeated_cores}
        if measured.tumour_mm2 is not None:  # a reviewer may score cancer without marking it
            fields["positive_cores"] = measured.positive_cores
    return fields


def _case_row(summary: Summary) -> dict[str, object]:
    pooled = summary.pooled
    highest = summary.highest.findings if summary.highest else pooled
    most_involved = summary.most_involved.findings if summary.most_involved else Findings()
    confirmed_at = max((row.confirmed.saved_at for row in summary.rows if row.confirmed), default=None)
    return {
        "part": summary.part,
        "images": len(summary.rows),
        "graded": sum(row.final_status == "graded" for row in summary.rows),
        "cores": summary.cores,
        "positive_cores": summary.positive_cores,
        "highest_score": highest.score,
        "highest_grade_group": highest.grade_group,
        "global_score": pooled.score,
        "global_grade_group": pooled.grade_group,
        "needs_review": summary.needs_review,
        "reviewed": summary.reviewed,
        "message": " ".join(summary.notes),
        "call": summary.call,
        "pattern_4_percent": pooled.percent.get("4"),
        "pattern_5_percent": pooled.percent.get("5"),
        "greatest_involved_percent": most_involved.involved_percent,
        "longest_tumour_mm": summary.longest_tumour_mm,
        "greatest_span_percent": most_involved.span_percent,
        "unexamined_mm2": pooled.total_unexamined_mm2,
        "unexamined_images": len(summary.unexamined_slides),
        "histological_type": "; ".join(summary.histological_types) or "not assessed",
        **{name: answer.value for name, answer in summary.assessments.items()},
        **{name: getattr(pooled, name) for name in ("tissue_mm2", "tumour_mm2", *LENGTHS, *_SUBTYPES)},
        "reviewer": "; ".join(summary.reviewers),
        "reviewed_at": confirmed_at.isoformat(timespec="seconds") if confirmed_at else None,
    }


def _text(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, float):
        return f"{value:.6f}".rstrip("0").rstrip(".")
    return str(value)
