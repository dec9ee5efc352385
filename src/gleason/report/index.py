"""The page that lists a cohort. Confirmed reviews take the place of the model's results."""

from collections import Counter
from collections.abc import Sequence

from markupsafe import Markup

from gleason.report.case import case_file_stem
from gleason.report.pages import render
from gleason.report.words import GROUPS, STATUS_TITLES, group_of
from gleason.results import Row
from gleason.results.result import verdict_of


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
    arrays = {row.slide_folder: row.result.file_name for row in rows if row.result.core}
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
