"""Findings in words, the same on every page."""

from gleason.results import Findings, ModelInfo, Result, Review, Row
from gleason.results.result import UNEXAMINED_STATUSES
from gleason.results.scan import UNEXAMINED
from gleason.scoring.likelihood import cancer_threshold
from gleason.scoring.patterns import CLEAR

NO_CANCER = "No cancer found in the tissue examined"
STATUS_TITLES = {"no_tissue": "No tissue", "not_gradable": "Not gradable", "failed": "Failed", "pending": "Pending"}
GROUPS = {
    "benign": ("Benign", "#009e73"),
    "suspicious": ("Suspicious", "#b9a0dc"),
    "1": ("Grade Group 1", "#f0e442"),
    "2": ("Grade Group 2", "#56b4e9"),
    "3": ("Grade Group 3", "#e69f00"),
    "4": ("Grade Group 4", "#d55e00"),
    "5": ("Grade Group 5", "#0072b2"),
    "cancer": ("Cancer, no group", "#cc79a7"),
    "none": ("No result", "#9aa3b2"),
}
"""The answers that results are counted and coloured by, with the title and colour of each."""


def group_of(findings: Findings) -> str:
    """A name in `GROUPS`."""
    call = findings.call
    return str(findings.grade_group) if call == "cancer" and findings.grade_group else call or "none"


def headline(findings: Findings, status: str = "graded") -> tuple[str, str]:
    """The grade in words, and its Grade Group."""
    group = f"Grade Group {findings.grade_group}" if findings.grade_group else ""
    if status != "graded":
        return STATUS_TITLES[status], ""
    if findings.suspicious:
        return "Suspicious", ""
    if findings.score == "benign":
        return NO_CANCER, ""
    if findings.score:
        return f"Gleason {findings.score} = {sum(map(int, findings.score.split('+')))}", group
    return group or ("Cancer" if findings.tumour_mm2 else "No tissue left"), ""


def grade_in_words(findings: Findings, status: str = "graded") -> str:
    """The headline as one phrase."""
    return ", ".join(filter(None, headline(findings, status)))


def likely_groups(result: Result) -> list[tuple[str, str]]:
    """Benign and each Grade Group, with its probability in words; none if the result has no probabilities."""
    names = ("Benign", *(f"Group {group}" for group in range(1, 6)))
    shares = (f"{share:.0%}" if share >= 0.005 else "<1%" for share in result.group_probabilities)
    return list(zip(names, shares, strict=False))


def number(value: float | None, digits: int = 1, unit: str = "") -> str:
    """Rounded for reading, but never so that something present looks absent."""
    if value is None:
        return "–"
    smallest = 10**-digits
    return f"<{smallest:.{digits}f}{unit}" if 0 < value <= smallest / 2 else f"{value:.{digits}f}{unit}"


def unexamined_areas(findings: Findings) -> list[str]:
    """A phrase for each cause, such as `0.31 mm² under ink`."""
    return [f"{number(area, 2, ' mm²')} {UNEXAMINED[cause].words}" for cause, area in findings.unexamined_mm2.items()]


def subtype_facts(findings: Findings) -> list[tuple[str, str]]:
    """The extent of the cribriform glands and the intraductal carcinoma on a map, each with its title."""
    figures = (
        (findings.cribriform_mm2, 2, " mm²"),
        (findings.cribriform_percent, 0, "% of pattern 4"),
        (findings.cribriform_diameter_mm, 2, " mm across at most"),
    )
    extents = {
        "Cribriform area": ", ".join(number(*figure) for figure in figures if figure[0]),
        "Intraductal area": number(findings.intraductal_mm2, 2, " mm²") if findings.intraductal_mm2 else "",
    }
    return [(title, extent) for title, extent in extents.items() if extent]


def signature(review: Review) -> str:
    """Who saved a review and when, such as `by A. B., 2025-03-01 14:05 UTC`."""
    when = f"{review.saved_at:%Y-%m-%d %H:%M} UTC"
    return f"by {review.reviewer}, {when}" if review.reviewer else when


def pending(draft: Review) -> str:
    answer = grade_in_words(draft.measured) if draft.measured.call else "no score"
    return f"A review (draft, {signature(draft)}) says: {answer}. It counts once it is confirmed."


def identity(patient: str, case: str, part: str = "") -> str:
    """Whose tissue it is, as far as that is known."""
    names = {"Patient": patient, "Case": "" if case == patient else case, "Part": part}
    return " · ".join(f"{kind} {name}" for kind, name in names.items() if name)


def open_reasons(row: Row) -> list[str]:
    """Why a result still needs a person: its reasons for review, or the cause of its failure."""
    if row.confirmed:
        return row.flags
    causes = row.result.notes if row.result.status in UNEXAMINED_STATUSES else []
    return [*row.flags, *(reason.text for reason in row.result.review_reasons), *causes]


def thresholds_in_words(model: ModelInfo) -> list[str]:
    """What the model needs to see before it calls cancer, or counts a pattern."""
    limits = model.thresholds
    return [
        "A focus's strength is the network's mean probability of cancer in it, lessened if it is small. "
        f"It is called cancer from {cancer_threshold(limits, model.certainty):.0%}. "
        f"A core is called benign only if its probability of cancer is under {limits.suspicious_from:.0%}.",
        f"A second or third pattern counts if the network is {CLEAR:.0%} sure of {limits.pattern_mm2:g} mm² of it, "
        f"or if it has that area and the network is fairly sure of it in {limits.pattern_share:.0%} of the tumour.",
    ]
