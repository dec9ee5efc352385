"""Summing up a case and its parts from their rows. `cases.csv`, the case reports and the viewer all show this."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gleason.grading.global_score import is_score_measured, possible_global_scores
from gleason.results import Findings, Row
from gleason.results.case import Case, Placed, Summary
from gleason.results.corrections import ASSESSMENTS, Assessment
from gleason.results.findings import Call
from gleason.results.provenance import NOMINAL_SCALE
from gleason.results.result import UNEXAMINED_STATUSES
from gleason.scoring import BENIGN_SCORE, Score, Specimen, parse_score
from gleason.thresholds import SMALLEST_FOCUS_MM2

_ALSO_IN_BENIGN_SLIDES = {"intraductal", "atypical_glands", "high_grade_pin", "treatment_effect"}


def summarise_case(rows: Sequence[Row]) -> Case:
    """The summary of one case, from all its rows."""
    ordered = sorted(rows, key=lambda row: (not row.result.part, _natural(row.result.part), _natural(row.title)))
    names = dict.fromkeys(row.result.part for row in ordered)
    parts = [_summarise(name, [row for row in ordered if row.result.part == name]) for name in names]
    whole = _summarise("", ordered)
    if whole.highest:  # the slides of a part may add up to more than any one of them
        pooled = [Placed(part.pooled, f"part {part.part}") for part in parts if part.part]
        whole = replace(whole, highest=_most_severe([whole.highest, *pooled]))
    return Case(*rows[0].case_key, whole, parts)


def _natural(name: str) -> list[str | int]:
    """A key that puts `A2` before `A10`."""
    return [int(piece) if piece.isdecimal() else piece.casefold() for piece in re.split(r"(\d{1,18})", name)]


def _summarise(part: str, rows: list[Row]) -> Summary:
    graded = [row for row in rows if row.final_status == "graded"]
    cancers = [row for row in graded if row.final.call == "cancer"]
    unexamined_slides = [row for row in rows if row.final_status in UNEXAMINED_STATUSES]
    call = _call(graded, unexamined_slides)
    scores = [BENIGN_SCORE] if call == "benign" else _pooled_scores(cancers)
    open_scores = [str(scores[0]), str(scores[-1])] if len(scores) > 1 else []
    suspicious = [where for row in graded for where in _suspicious_places(row)]
    counted = [row for row in graded if row.specimen != "resection"]
    types = {row.confirmed.histological_type for row in rows if row.confirmed} - {"not assessed"}
    return Summary(
        part=part,
        rows=rows,
        call=call,
        highest=_highest(cancers),
        pooled=_pooled(rows, graded, scores[0] if len(scores) == 1 else None),
        open_scores=open_scores,
        cores=_count(map(_cores, counted)),
        positive_cores=_count(map(_positive_cores, counted)),
        most_involved=_most_involved(cancers),
        suspicious=suspicious,
        unexamined_slides=unexamined_slides,
        histological_types=sorted(types),
        assessments={name: _assessment(name, rows) for name in ASSESSMENTS},
        notes=[
            *_notes_on_the_call(rows, graded, unexamined_slides, suspicious),
            *_notes_on_figures(graded, open_scores),
        ],
    )


def _call(graded: Sequence[Row], unexamined_slides: Sequence[Row]) -> Call | None:
    calls = {row.final.call for row in graded}
    if "cancer" in calls:
        return "cancer"
    if "suspicious" in calls:
        return "suspicious"
    # Benign speaks for all the tissue, so all of it must have been seen, by the model or by a reviewer.
    is_all_seen = not unexamined_slides and not any(map(_may_hide_a_focus, graded))
    return "benign" if "benign" in calls and is_all_seen else None


def _may_hide_a_focus(row: Row) -> bool:
    """Specks of unexamined tissue may add up to the area of a focus, but only a piece of that size asks for review."""
    return row.awaits_review and row.final.total_unexamined_mm2 >= SMALLEST_FOCUS_MM2


def _pooled_scores(cancers: Sequence[Row]) -> list[Score]:
    """What the score of all the tumour together could be, the lowest first. Empty if some of it has no score."""
    scores = {row.final.score for row in cancers}
    if not scores or None in scores:
        return []
    if len(scores) == 1:
        return [parse_score(cancers[0].final.score or "")]
    specimen: Specimen = "resection" if all(row.specimen == "resection" for row in cancers) else "biopsy"
    return sorted(possible_global_scores([row.final for row in cancers], specimen), key=_severity)


def _pooled(rows: Sequence[Row], graded: Sequence[Row], score: Score | None) -> Findings:
    slides = [row.final for row in graded]
    cancers = [slide for slide in slides if slide.call == "cancer"]
    with_cores = [slide for slide in slides if slide.needle_cores]
    has_scale = not any(row.result.slide and row.result.slide.mpp_source == NOMINAL_SCALE for row in graded)
    is_extent_known = bool(slides) and all(slide.tumour_mm2 for slide in cancers)
    has_lengths = is_extent_known and bool(with_cores)
    unexamined: Counter[str] = Counter()
    for row in rows:
        unexamined.update(row.final.unexamined_mm2)
    return Findings(
        score=str(score) if score else None,
        grade_group=score.grade_group if score else None,
        tissue_mm2=_total(slide.tissue_mm2 for slide in slides) if has_scale else None,
        unexamined_mm2=dict(unexamined),
        tumour_mm2=_total(slide.tumour_mm2 for slide in slides) if is_extent_known else None,
        percent=_pooled_percent(cancers) if is_extent_known else {},
        length_mm=_total(slide.length_mm for slide in with_cores) if with_cores and has_scale else None,
        tumour_length_mm=_total(slide.tumour_length_mm for slide in with_cores) if has_lengths else None,
        tumour_span_mm=_total(slide.tumour_span_mm for slide in with_cores) if has_lengths else None,
        **_pooled_subtypes(slides),
    )


def _pooled_subtypes(slides: Sequence[Findings]) -> dict[str, Any]:
    """Of what was outlined or called. While a slide could add to it, the area is never 0, and has no share."""
    area, is_whole = _total(slide.cribriform_mm2 for slide in slides), not any(map(_may_hide_cribriform, slides))
    cancers = [slide for slide in slides if slide.call == "cancer"]
    has_share = area and is_whole and all(slide.tumour_mm2 and "4" in slide.percent for slide in cancers)
    pattern_4 = _total(slide.percent.get("4", 0) / 100 * (slide.tumour_mm2 or 0) for slide in cancers)
    return {
        "cribriform_mm2": area or (0.0 if is_whole and any(slide.cribriform_mm2 == 0 for slide in slides) else None),
        "cribriform_percent": min(100.0, round(100 * area / pattern_4, 1)) if has_share and pattern_4 else None,
        "cribriform_diameter_mm": max((slide.cribriform_diameter_mm or 0 for slide in slides), default=0) or None,
        "intraductal_mm2": _total(slide.intraductal_mm2 for slide in slides) or None,
    }


def _may_hide_cribriform(slide: Findings) -> bool:
    return slide.call == "cancer" and slide.cribriform_mm2 is None and slide.percent.get("4") != 0


def _pooled_percent(cancers: Sequence[Findings]) -> dict[str, float]:
    """Each class's share of all the tumour, for the classes that were measured on every slide."""
    if not cancers:
        return {}
    tumour_mm2 = _total(slide.tumour_mm2 for slide in cancers)
    names = [name for name in cancers[0].percent if all(name in slide.percent for slide in cancers)]
    return {
        name: round(sum(slide.percent[name] * (slide.tumour_mm2 or 0) for slide in cancers) / tumour_mm2, 2)
        for name in names
    }


def _total(values: Iterable[float | None]) -> float:
    return round(sum(value or 0.0 for value in values), 6)


def _highest(cancers: Sequence[Row]) -> Placed | None:
    """None if any of the cancer has no grade, since that might be the highest."""
    if not cancers or any(row.final.grade_group is None for row in cancers):
        return None
    slides = [Placed(row.final, _where(row)) for row in cancers]
    return _most_severe([*(piece for row in cancers for piece in _pieces(row)), *slides])


def _most_severe(candidates: Sequence[Placed]) -> Placed:
    def severity(placed: Placed) -> tuple[int, ...]:
        findings = placed.findings
        score = parse_score(findings.score) if findings.score and findings.call == "cancer" else BENIGN_SCORE
        return findings.grade_group or 0, *_severity(score)

    return max(candidates, key=severity)


def _severity(score: Score) -> tuple[int, int]:
    return score.primary + score.secondary, score.primary


def _most_involved(cancers: Sequence[Row]) -> Placed | None:
    if not all(row.final.tumour_mm2 for row in cancers):
        return None
    cores = [piece for row in cancers for piece in _pieces(row) if piece.findings.involved_percent]
    return max(cores, key=lambda core: core.findings.involved_percent or 0, default=None)


def _pieces(row: Row) -> Iterator[Placed]:
    """The cores, loose fragments and nodules of a slide."""
    for core in row.final.cores:
        yield Placed(core, f"{_where(row)}, core {core.number}" if core.number else f"{_where(row)}, fragments")
    for number, nodule in enumerate(row.final.nodules, 1):
        yield Placed(nodule, f"{_where(row)}, nodule {number}")


def _where(row: Row) -> str:
    return f"part {row.result.part}, {row.title}" if row.result.part else row.title


def _suspicious_places(row: Row) -> list[str]:
    cores = [piece.where for piece in _pieces(row) if piece.findings.suspicious]
    return cores or ([_where(row)] if row.final.suspicious else [])


def _cores(row: Row) -> int | None:
    if row.specimen != "biopsy":
        return 1
    return len(row.final.counted_cores) if row.final.cores else None


def _positive_cores(row: Row) -> int | None:
    is_cancer = row.final.call == "cancer"
    if row.specimen != "biopsy":
        return int(is_cancer)
    return None if is_cancer and not row.final.tumour_mm2 else row.final.positive_cores


def _count(counts: Iterable[int | None]) -> int | None:
    """The sum, or None if there is nothing to count or a count is not known."""
    listed = list(counts)
    return None if not listed or None in listed else sum(count or 0 for count in listed)


def _assessment(name: str, rows: Sequence[Row]) -> Assessment:
    """Present on any slide; absent only if it was looked for on every slide that could show it."""
    answers = set()
    for row in rows:
        answer = getattr(row.confirmed.assessed, name) if row.confirmed else Assessment.NOT_ASSESSED
        is_cleared = row.confirmed is not None and row.final.call == "benign" and name not in _ALSO_IN_BENIGN_SLIDES
        if answer is not Assessment.NOT_ASSESSED or not (is_cleared or row.final_status == "no_tissue"):
            answers.add(answer)
    if Assessment.PRESENT in answers:
        return Assessment.PRESENT
    return Assessment.ABSENT if answers == {Assessment.ABSENT} else Assessment.NOT_ASSESSED


def _notes_on_the_call(
    rows: Sequence[Row], graded: Sequence[Row], unexamined_slides: Sequence[Row], suspicious: Sequence[str]
) -> Iterator[str]:
    if suspicious:
        yield f"Suspicious focus: {'; '.join(suspicious)}."
    if disputed := [f"{row.title} ({row.reviews.in_words})" for row in rows if row.reviews.is_disputed]:
        yield f"The readers disagree on {', '.join(disputed)}."
    if unexamined_slides:
        yield f"Images that could not be examined: {len(unexamined_slides)} of {len(rows)}."
    if hiding := [row.title for row in graded if _may_hide_a_focus(row)]:
        yield f"Tissue that could hold a focus was not examined in {', '.join(hiding)}."
    if empty := [row.title for row in rows if row.final_status == "no_tissue" and not row.result.core]:
        yield f"No tissue was found, or all of it was excluded, in {', '.join(empty)}."


def _notes_on_figures(graded: Sequence[Row], open_scores: Sequence[str]) -> Iterator[str]:
    cancers = [row for row in graded if row.final.call == "cancer"]
    if ungraded := [row.title for row in cancers if row.final.grade_group is None]:
        yield f"The cancer in {', '.join(ungraded)} has no grade, so the highest grade is not known."
    if unmeasured := [row.title for row in cancers if not row.final.tumour_mm2]:
        yield f"The cancer in {', '.join(unmeasured)} was scored but not measured, so its extent is not known."
    unmapped = [row.title for row in cancers if _may_hide_cribriform(row.final)]
    if unmapped and any(row.final.cribriform_mm2 for row in cancers):
        yield f"Cribriform glands were not measured in {', '.join(unmapped)}, so there may be more."
    if open_scores:
        titles = ", ".join(row.title for row in cancers if not is_score_measured(row.final, row.specimen))
        yield (
            f"The global score lies from {' to '.join(open_scores)}. "
            f"To settle it, outline the patterns in {titles}, and let the score follow the map."
        )
    if repeated := sum(row.final.repeated_cores for row in graded):
        yield f"Cores that look like repeated sections, and are counted twice: {repeated}."
    if len([row for row in graded if row.final.needle_cores]) > len({row.result.part for row in graded}):
        yield "Cores are summed over slides: one that was sectioned onto several is counted on each."
