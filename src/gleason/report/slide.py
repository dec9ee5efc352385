"""The report on one slide or core, and the page that shows a whole microarray."""

from collections import Counter
from collections.abc import Sequence

from gleason.report.drawing import Frame, MapDrawing, letters_by_place, mark_reasons
from gleason.report.pages import render
from gleason.report.shading import heat_map, heat_scale
from gleason.report.words import GROUPS, group_of, identity
from gleason.results import ArrayPicture, Result, Row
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
        reviewed=reviewed,
        drawing=MapDrawing.of(result, maps) if maps else None,
        reviewed_drawing=MapDrawing.of(reviewed, reviewed.maps) if reviewed and reviewed.maps else None,
        reasons=reasons,
        letters=letters_by_place(reasons),
        causes=UNEXAMINED,
        heat_map=heat_map(maps, result.classes) if maps else b"",
        heat_scale=heat_scale(result.classes),
        # With a classifier's coarse outlines, or none for a suspicious focus, the probabilities say more.
        starts_with_heat=result.model.task == "classification" or result.suspicious,
    )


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
