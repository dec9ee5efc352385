"""Summing up a case and its parts from their rows. `cases.csv`, the case reports and the viewer all show this."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from gleason.cohort.tables.case_cores import cores_of, least_counts
from gleason.grading.global_score import is_score_measured, possible_global_scores
from gleason.results import Findings, Row
from gleason.results.case import Case, CaseCore, CoreLevel, Placed, Summary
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
    cores = cores_of([row for row in ordered if row.final_status == "graded"])
    parts = [_summarise(name, [row for row in ordered if row.result.part == name], cores) for name in names]
    whole = _summarise("", ordered, cores)
    if whole.highest:  # the slides of a part may add up to more than any one of them
        pooled = [Placed(part.pooled, f"part {part.part}") for part in parts if part.part]
        whole = replace(whole, highest=_most_severe([whole.highest, *pooled]))
    return Case(*rows[0].case_key, whole, parts)


def _natural(name: str) -> list[str | int]:
    """A key that puts `A2` before `A10`."""
    return [int(piece) if piece.isdecimal() else piece.casefold() for piece in re.split(r"(\d{1,18})", name)]


def _summarise(part: str, rows: list[Row], case_cores: Sequence[CaseCore]) -> Summary:
    graded = [row for row in rows if row.final_status == "graded"]
    cancers = [row for row in graded if row.final.call == "cancer"]
    unexamined_slides = [row for row in rows if row.final_status in UNEXAMINED_STATUSES]
    call = _call(graded, unexamined_slides)
    cores = [core for core in case_cores if any(core.levels[0].row is row for row in graded)]
    specimen: Specimen = "resection" if all(row.specimen == "resection" for row in cancers) else "biopsy"
    scores = [BENIGN_SCORE] if call == "benign" else _pooled_scores(cancers, cores, specimen)
    open_scores = [str(scores[0]), str(scores[-1])] if len(scores) > 1 else []
    counted = [row for row in graded if row.specimen != "resection"]
    least_positive, least = least_counts(counted, cores)
    biopsies = [row.final for row in counted if row.specimen == "biopsy"]
    is_measured = all(slide.tumour_mm2 for slide in biopsies if slide.call == "cancer")
    lengths = [core.findings.tumour_length_mm for core in cores if core.findings.tumour_length_mm is not None]
    types = {row.confirmed.histological_type for row in rows if row.confirmed} - {"not assessed"}
    return Summary(
        part=part,
        rows=rows,
        call=call,
        highest=_highest(cancers),
        pooled=_pooled(rows, graded, cores, scores[0] if len(scores) == 1 else None),
        open_scores=open_scores,
        needle_cores=cores,
        cores=least if counted and all(slide.cores for slide in biopsies) else None,
        positive_cores=least_positive if counted and is_measured else None,
        least_counts=(least_positive, least),
        most_involved=_most_involved(cores) if is_measured else None,
        longest_tumour_mm=max(lengths, default=None) if is_measured and call else None,
        unexamined_slides=unexamined_slides,
        histological_types=sorted(types),
        assessments={name: _assessment(name, rows) for name in ASSESSMENTS},
        notes=[*_notes_on_the_call(rows, graded, unexamined_slides), *_notes_on_figures(graded, cores, open_scores)],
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


def _pooled_scores(rows: Sequence[Row], cores: Sequence[CaseCore], specimen: Specimen) -> list[Score]:
    """What the score of all the tumour together could be, the lowest first. Empty if some of it has no score."""
    # A score that was typed for several cores stays with its whole slide, and outranks no other level.
    outranked = [level for core in cores if core.findings.score for level in core.lesser if level.section.grade_group]
    cancers = [each for each in _findings_without(outranked, rows) if each.call == "cancer"]
    scores = {each.score for each in cancers}
    if not scores or None in scores:
        return []
    if len(scores) == 1:
        return [parse_score(cancers[0].score or "")]
    return sorted(possible_global_scores(cancers, specimen), key=lambda score: (score.grade_group, str(score)))


def _pooled(rows: Sequence[Row], graded: Sequence[Row], cores: Sequence[CaseCore], score: Score | None) -> Findings:
    """A core's tissue counts once, on its highest level. An extent that is not known for one slide is not for all."""
    pieces = _findings_without([level for core in cores for level in core.lesser], graded)
    cancers = [piece for piece in pieces if piece.call == "cancer"]
    measured = [core.findings for core in cores if core.findings.number]  # loose fragments have no length
    has_scale = not any(row.result.slide and row.result.slide.mpp_source == NOMINAL_SCALE for row in graded)
    is_extent_known = bool(graded) and all(row.final.tumour_mm2 for row in graded if row.final.call == "cancer")
    has_lengths = is_extent_known and bool(measured)
    unexamined = sum((Counter(row.final.unexamined_mm2) for row in rows), Counter[str]())
    return Findings(
        score=str(score) if score else None,
        grade_group=score.grade_group if score else None,
        tissue_mm2=_total(piece.tissue_mm2 for piece in pieces) if has_scale else None,
        unexamined_mm2=dict(unexamined),
        tumour_mm2=_total(piece.tumour_mm2 for piece in pieces) if is_extent_known else None,
        percent=_pooled_percent(cancers) if is_extent_known and cancers else {},
        length_mm=_total(core.length_mm for core in measured) if measured and has_scale else None,
        tumour_length_mm=_total(core.tumour_length_mm for core in measured) if has_lengths else None,
        tumour_span_mm=_total(core.tumour_span_mm for core in measured) if has_lengths else None,
        **_pooled_subtypes([row.final for row in graded], cores),
    )


def _pooled_subtypes(slides: Sequence[Findings], cores: Sequence[CaseCore]) -> dict[str, Any]:
    """Of what was outlined or called. While a slide could add to it, the area is never 0, and has no share."""
    area, is_whole = _total(slide.cribriform_mm2 for slide in slides), not any(map(_may_hide_cribriform, slides))
    cancers = [slide for slide in slides if slide.call == "cancer"]
    has_share = area and is_whole and all(slide.tumour_mm2 and "4" in slide.percent for slide in cancers)
    pattern_4 = _total(slide.percent.get("4", 0) / 100 * (slide.tumour_mm2 or 0) for slide in cancers)
    is_none_known = is_whole and any(slide.cribriform_mm2 == 0 for slide in slides)
    return {
        "cribriform_mm2": _area_once("cribriform_mm2", slides, cores) or (0.0 if is_none_known else None),
        "cribriform_percent": min(100.0, round(100 * area / pattern_4, 1)) if has_share and pattern_4 else None,
        "cribriform_diameter_mm": max((slide.cribriform_diameter_mm or 0 for slide in slides), default=0) or None,
        "intraductal_mm2": _area_once("intraductal_mm2", slides, cores) or None,
    }


def _area_once(name: str, slides: Sequence[Findings], cores: Sequence[CaseCore]) -> float:
    """A core gives its largest area of this `name`, which need not be on its highest level."""
    smaller = [sum(sorted(getattr(level.section, name) or 0 for level in core.levels)[:-1]) for core in cores]
    return max(0.0, _total([*(getattr(slide, name) for slide in slides), -sum(smaller)]))


def _may_hide_cribriform(slide: Findings) -> bool:
    return slide.call == "cancer" and slide.cribriform_mm2 is None and slide.percent.get("4") != 0


def _pooled_percent(cancers: Sequence[Findings]) -> dict[str, float]:
    """Each class's share of all the tumour, for the classes that were measured on every slide."""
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
    return max(candidates, key=lambda placed: (placed.findings.grade_group or 0, placed.findings.score or ""))


def _most_involved(cores: Sequence[CaseCore]) -> Placed | None:
    """Shares are compared in whole percent, as they are shown."""
    involved = [core for core in cores if core.findings.involved_percent]
    if not involved:
        return None
    core = max(involved, key=lambda core: (round(core.findings.involved_percent or 0), core.findings.tumour_length_mm))
    longest = max(core.levels, key=lambda level: level.section.tumour_length_mm or 0)
    return Placed(core.findings, f"{_where(longest.row)}, {longest.section.name}")


def _pieces(row: Row) -> Iterator[Placed]:
    """The cores, loose fragments and nodules of a slide."""
    for core in row.final.cores:
        yield Placed(core, f"{_where(row)}, {core.name}")
    for number, nodule in enumerate(row.final.nodules, 1):
        yield Placed(nodule, f"{_where(row)}, nodule {number}")


def _where(row: Row) -> str:
    return f"part {row.result.part}, {row.title}" if row.result.part else row.title


def _suspicious_places(row: Row) -> list[str]:
    cores = [piece.where for piece in _pieces(row) if piece.findings.suspicious]
    return cores or ([_where(row)] if row.final.suspicious else [])


def _findings_without(levels: Sequence[CoreLevel], rows: Sequence[Row]) -> list[Findings]:
    """The slides' findings, core by core. A slide that loses none of these `levels` stays whole."""
    parts: list[Findings] = []
    for row in rows:
        lost = {level.section.number for level in levels if level.row is row}
        parts += [core for core in row.final.cores if core.number not in lost] if lost else [row.final]
    return parts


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


def _notes_on_the_call(rows: Sequence[Row], graded: Sequence[Row], unexamined_slides: Sequence[Row]) -> Iterator[str]:
    if suspicious := [where for row in graded for where in _suspicious_places(row)]:
        yield f"Suspicious focus: {'; '.join(suspicious)}."
    if disputed := [f"{row.title} ({row.reviews.in_words})" for row in rows if row.reviews.is_disputed]:
        yield f"The readers disagree on {', '.join(disputed)}."
    if unexamined_slides:
        yield f"Images that could not be examined: {len(unexamined_slides)} of {len(rows)}."
    if hiding := [row.title for row in graded if _may_hide_a_focus(row)]:
        yield f"Tissue that could hold a focus was not examined in {', '.join(hiding)}."
    if empty := [row.title for row in rows if row.final_status == "no_tissue" and not row.result.core]:
        yield f"No tissue was found, or all of it was excluded, in {', '.join(empty)}."


def _notes_on_figures(graded: Sequence[Row], cores: Sequence[CaseCore], open_scores: Sequence[str]) -> Iterator[str]:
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
    if doubts := "; ".join(_in_doubt(core, other) for core in cores for other in core.doubts):
        yield f"These may be levels of one core: {doubts}. Part cores that differ, or exclude the lesser of two levels."
    if sum(bool(row.final.needle_cores) and not any(row.place) for row in graded) > 1:
        yield "Cores are summed over slides of no block or part: one that was cut onto several is counted on each."


def _in_doubt(core: CaseCore, other: CoreLevel) -> str:
    return f"{core.levels[0].where} and {other.where} (counted as {'one' if other in core.levels else 'two'})"
