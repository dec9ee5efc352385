"""The `summary.csv` of format 1, which kept no checksum of it: reading it, and telling whether anyone edited it."""

from collections.abc import Iterable
from pathlib import Path, PurePath

from gleason.cohort.summary import summary_row
from gleason.cohort.tables import SUMMARY
from gleason.datasets.tables.rows import read_table, table_text
from gleason.errors import GleasonError
from gleason.files import as_bytes
from gleason.results import Measurements, Result, Review, Row
from gleason.results.review_files import REVIEWS
from gleason.results.storage import read_result, reading, slide_folder
from gleason.scoring import parse_score

SummaryRows = dict[str, dict[str, str]]

_GRADE = (
    *("score", "grade_group", "tissue_mm2", "tumour_mm2"),
    *("pattern_3_percent", "pattern_4_percent", "pattern_5_percent"),
)
_EXTENT = (
    *("length_mm", "tumour_length_mm", "involved_percent", "tumour_span_mm", "span_percent"),
    *("cores", "positive_cores", "repeated_cores"),
)
_COLUMNS = (
    *("image", "core", "status", *_GRADE, "needs_review", "message", "folder", "patient", "case", "part", *_EXTENT),
    *("p_benign", *(f"p_group_{group}" for group in range(1, 6)), "specimen", "model"),
    *("review", *(f"reviewed_{name}" for name in (*_GRADE, *_EXTENT)), "cribriform", "intraductal", "review_note"),
)


def read_summary(out: Path) -> SummaryRows:
    """Its rows by folder. It alone may know the patient of a failed or damaged result."""
    try:
        rows = read_table(out / SUMMARY, ["image", "status", "folder"]).values()
    except (GleasonError, OSError):
        return {}
    return {row["folder"]: row for row in rows if "folder" in row}


def unedited_summary(out: Path, rows: SummaryRows, slides: Iterable[str]) -> bytes | None:
    """The table, if it lists all these `slides`, and is byte for byte what format 1 made of its results and reviews."""
    if not rows or not set(slides) <= set(map(slide_folder, rows)):
        return None
    try:
        expected = [_as_written(out, folder, row.get("image", "")) for folder, row in rows.items()]
    except GleasonError:
        return None
    table = (out / SUMMARY).read_bytes()
    return table if table == as_bytes(table_text(expected, _COLUMNS)) else None


def _as_written(out: Path, folder: str, image: str) -> dict[str, object]:
    result = read_result(out / folder)
    cells = _cells(result, result) | {"folder": folder}
    if PurePath(image).name == PurePath(result.image).name:  # a later run may have named it by another path
        cells["image"] = image
    if (path := out / REVIEWS / f"{folder}.json").exists():
        cells |= _review_cells(path, result)
    return {name: cells.get(name) for name in _COLUMNS}


def _cells(result: Result, measured: Measurements) -> dict[str, object]:
    """Today's, except that format 1 did not count loose fragments as a core."""
    whole_cores = measured.model_copy(update={"cores": measured.needle_cores})
    return dict(summary_row(Row.of(result, "").model_copy(update={"findings": whole_cores})))


def _review_cells(path: Path, result: Result) -> dict[str, object]:
    with reading(path) as fields:
        review = Review.model_validate({name: fields[name] for name in Review.model_fields if name in fields})
        cells = {name: fields[name] for name in ("cribriform", "intraductal")}
        sample = fields["content"]
    cells |= {f"reviewed_{name}": cell for name, cell in _cells(result, review.measured).items()}
    if review.score:
        cells |= {"reviewed_score": review.score, "reviewed_grade_group": parse_score(review.score).grade_group}
    is_of_another_image = sample and result.sample not in ("", sample) and not review.is_for(result)
    state = "set aside, as the image has changed" if is_of_another_image else review.state(result)
    return cells | {"review": state, "review_note": review.note}
