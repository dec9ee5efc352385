"""The pages on slides: one slide or core, a whole microarray, and the list of a cohort's."""

from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

from markupsafe import Markup

from gleason.report.case import case_file_stem
from gleason.report.drawing import Frame, MapDrawing, mark_reasons
from gleason.report.pages import render
from gleason.report.shading import heat_map, heat_scale
from gleason.report.words import GROUPS, STATUS_TITLES, group_of, identity
from gleason.results import ArrayPicture, Result, Row
from gleason.results.folder import CASE_PAGES
from gleason.results.result import verdict_of
from gleason.results.scan import UNEXAMINED


def slide_report(result: Result, row: Row | None = None, reviewed: Result | None = None) -> str:
    """One self-contained page. It leads with the confirmed review of `row`, which `reviewed` is the result of."""
    reasons, maps = mark_reasons(result), result.maps
    return render(
        "slide.html",
        title=result.title,
        owner=identity(result.patient, result.case, result.part),
        result=result,
        draft=row and row.draft,
        row=row if row and row.confirmed else None,
        case_page=_case_link(row) if row and result.case else "",
        reviewed=reviewed,
        drawing=MapDrawing.of(result, maps) if maps else None,
        reviewed_drawing=MapDrawing.of(reviewed, reviewed.maps) if reviewed and reviewed.maps else None,
        reasons=reasons,
        causes=UNEXAMINED,
        heat_map=heat_map(maps, result.classes) if maps else b"",
        heat_scale=heat_scale(result.classes),
        # With a classifier's coarse outlines, or none for a suspicious focus, the probabilities say more.
        starts_with_heat=result.model.task == "classification" or result.suspicious,
    )


def _case_link(row: Row) -> str:
    return f"{'../' * len(PurePosixPath(row.folder).parts)}{CASE_PAGES}/{case_file_stem(row.case_key)}.html"


def array_report(rows: Sequence[Row], picture: ArrayPicture) -> str:
    """An array whose grid was not found has one row, with no core."""
    result = next((row.result for row in rows if row.result.slide), rows[0].result)
    positions = [row for row in rows if row.result.core]
    cores = [row for row in positions if row.final_status != "no_tissue"]
    return render(
        "array.html",
        title=result.file_name,
        positions=positions,
        cores=cores,
        counts=Counter(group_of(row.final) for row in cores),
        result=result,
        picture=picture,
        frame=Frame(picture.box),
        groups=GROUPS,
        group_of=group_of,
    )


def index_line(row: Row) -> str:
    """A row's line in the table."""
    return render(
        "index_line.html",
        row=row,
        verdict=verdict_of(row.final, row.final_status),
        case_page=case_file_stem(row.case_key) if row.result.case else "",
    )


def cohort_index(rows: Sequence[Row], lines: Sequence[str]) -> str:
    """The page, with each row's `index_line`."""
    groups = [group_of(row.final) for row in rows]
    counts = Counter(row.final_status if group == "none" else group for row, group in zip(rows, groups, strict=True))
    bars = [(title, colour, counts[name]) for name, (title, colour) in GROUPS.items() if counts[name] or name.isdigit()]
    bars += [(title, GROUPS["none"][1], counts[status]) for status, title in STATUS_TITLES.items() if counts[status]]
    arrays = {row.slide_folder: row.name or row.result.file_name for row in rows if row.result.core}
    return render(
        "index.html",
        title="Cohort",
        count=len(rows),
        confirmed=sum(row.confirmed is not None for row in rows),
        awaiting=sum(row.awaits_review for row in rows),
        lines=Markup("\n".join(lines)),
        bars=bars,
        arrays=arrays,
    )
