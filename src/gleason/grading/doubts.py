"""Reasons, in plain words and each with its place, for a person to look at a result before trusting it."""

from collections.abc import Iterable, Sequence

import numpy as np

from gleason.features.tiles import UNKNOWN_SCALE
from gleason.geometry import CELL_MM2, Box, boxes_by_value, regions, without_specks
from gleason.grading.calls import PieceCall
from gleason.results import Examination, Findings, Result, ReviewReason
from gleason.results.findings import ReasonKind
from gleason.results.scan import CHECK_SCALE, UNEXAMINED
from gleason.thresholds import SMALLEST_FOCUS_MM2

_COARSE, _OBLONG = 1.5, 1.1
_SURE_OF_GROUP = 0.6
_MAX_PLACES = 20
_MAX_CORE_WIDTH_MM = 1.6
_MAX_CORE_LENGTH_MM, _TWO_CORES_WIDTH_MM = 22, 1.15
_MANY_ROUND_CORES = 4


def about_unexamined_tissue(examination: Examination) -> list[ReviewReason]:
    """A reason for each cause that hides a piece of tissue large enough to hold a focus."""
    large = without_specks(examination.unexamined > 0, SMALLEST_FOCUS_MM2 / CELL_MM2)
    present = np.unique(examination.unexamined[large])
    reasons = []
    for cause in UNEXAMINED.values():
        if cause.code in present:
            cells = examination.unexamined == cause.code
            area = max(np.count_nonzero(cells) * CELL_MM2, 0.01)
            text = f"{area:.2f} mm² of tissue is {cause.words}, and was not examined."
            reasons.append(_reason(examination, "unexamined", text, (box for box, _ in regions(cells & large))))
    return reasons


def about_suspicious_foci(examination: Examination, calls: Sequence[PieceCall]) -> list[ReviewReason]:
    suspected = [call for call in calls if call.is_suspicious]
    if not suspected:
        return []
    text = f"A suspicious focus{_in_cores(suspected)} is too small or too faint to be called cancer."
    return [_reason(examination, "suspicious", text, (call.strongest_focus for call in suspected))]


def about_the_scan(examination: Examination) -> list[ReviewReason]:
    if not examination.examined.any():
        return []
    model, places_of = examination.model, examination.quality.doubts
    texts = list(places_of)
    has_scale = examination.slide.mpp_source != UNKNOWN_SCALE
    if has_scale and model.mpp and (coarseness := max(examination.slide.mpp) / model.mpp) > _COARSE:
        texts.append(f"The scan is {coarseness:.1f} times coarser than the model needs. If it is not, {CHECK_SCALE}.")
    if max(examination.slide.mpp) > _OBLONG * min(examination.slide.mpp):
        texts.append(f"The file claims pixels that are not square, which is rare: {CHECK_SCALE}.")
    if model.novelty_limit is not None and examination.novelty > model.novelty_limit:
        texts.append(
            "The tissue is unlike what the model was trained on: it may not be prostate, or be prepared differently."
        )
    if model.is_unproven:
        texts.append("The model was checked on too few patients to be trusted: refit it on more scored slides.")
    reasons = []
    for text in texts:
        windows = [place.moved(-examination.box.x, -examination.box.y) for place in places_of.get(text, [])]
        reasons.append(_reason(examination, "scan", text, windows or [Box.around(examination.examined)]))
    return reasons


def about_the_cores(examination: Examination, result: Result, touching: Sequence[int]) -> list[ReviewReason]:
    """Where the count of cores may be wrong."""
    cores, doubts = result.needle_cores, {}
    if touching:
        doubts[f"Cores that meet are counted apart: check where core {', '.join(map(str, touching))} runs."] = touching
    for core in cores:
        if core.repeats and not core.is_level:
            text = (
                f"Core {core.number} may be another section of core {core.repeats}. Both count, unless one is excluded."
            )
            doubts[text] = [core.number, core.repeats]
        length, area = core.length_mm or 0, core.tissue_mm2 or 0
        if length > _MAX_CORE_LENGTH_MM or _TWO_CORES_WIDTH_MM * length < area < length**2 / 5:
            doubts[f"Core {core.number} is larger than most needle cores, and may be two."] = [core.number]
    boxes = boxes_by_value(result.maps.cores) if doubts and result.maps else {}
    return [_reason(examination, "other", text, map(boxes.__getitem__, numbers)) for text, numbers in doubts.items()]


def about_the_grade(
    examination: Examination, calls: Sequence[PieceCall], result: Result, mapped: Result
) -> list[ReviewReason]:
    """`mapped` is what the map alone gives, where `result` has the likeliest answer."""
    cancers = [call for call in calls if call.tumours]
    if not cancers:
        return []
    reasons = []
    if faint := [call for call in cancers if call.is_in_doubt]:
        text = f"The cancer{_in_cores(faint)} is small or faint, and may be benign."
        reasons.append(_reason(examination, "grade", text, (call.strongest_focus for call in faint)))
    windows = [tumour.window for call in cancers for tumour in call.tumours]
    groups, group = result.group_probabilities, result.grade_group
    # Only one of these three speaks of the grade, so that they cannot contradict each other.
    if group != mapped.grade_group:
        text = f"The map of patterns gives {_in_words(mapped)}, but {_in_words(result)} is likelier for the slide."
        reasons.append(_reason(examination, "grade", text, windows))
    elif about_patterns := [_about_patterns(examination, call) for call in cancers if call.other_grades]:
        reasons += about_patterns
    elif groups and group and groups[group] < _SURE_OF_GROUP * (1 - groups[0]):
        rival = max((other for other in range(1, 6) if other != group), key=groups.__getitem__)
        text = f"The score is borderline: it could be Grade Group {rival}."
        reasons.append(_reason(examination, "grade", text, windows))
    return reasons


def _about_patterns(examination: Examination, call: PieceCall) -> ReviewReason:
    """One reason for a core, or for the nodules of a resection, with every other grade that it may have."""
    grades = sorted(call.other_grades, key=lambda grade: grade.grade_group or 0)
    names = dict.fromkeys(str(each.score or f"Grade Group {each.grade_group}") for each in grades if each.grade_group)
    whose = "a nodule" if len(call.tumours) > 1 else "it"
    outcome = f": {whose} could be {' or '.join(names)} instead" if names else ""
    places = dict.fromkeys(box for grade in reversed(grades) for box in call.other_grades[grade])
    text = f"The grade of the tumour{_in_cores([call])} is borderline{outcome}."
    return _reason(examination, "grade", text, places or [tumour.window for tumour in call.tumours])


def notes_on(result: Result) -> list[str]:
    """What a reader should know about the cores and nodules, though it needs no review."""
    cores, notes = result.needle_cores, []
    for levels in (levels for levels in result.levels if len(levels) > 1):
        notes.append(f"Sections {', '.join(str(core.number) for core in levels)} are of one core, which counts once.")
    if wide := [str(c.number) for c in cores if (c.tissue_mm2 or 0) > _MAX_CORE_WIDTH_MM * (c.length_mm or 0)]:
        notes.append(
            f"Core {', '.join(wide)} is wider than a needle core, so its lengths mean little: cores may touch, or "
            "this may need --specimen resection."
        )
    if sum((core.length_mm or 0) ** 2 < 2 * (core.tissue_mm2 or 0) for core in cores) >= _MANY_ROUND_CORES:
        notes.append("Many pieces of tissue are round: a tissue microarray needs --specimen tma.")
    if (maps := result.maps) and (uncounted := np.unique(maps.classes[maps.classes != maps.scored]).tolist()):
        titles = " and ".join(member.title for member in result.classes.cancers if member.value in uncounted)
        notes.append(f"Some {titles} is drawn and measured, but has too little evidence to count in the score.")
    if any(not core.number for core in result.counted_cores):
        notes.append("Loose fragments hold cancer, so they count as one more core.")
    highest = max([*result.cores, *result.nodules], key=lambda part: part.grade_group or 0, default=result)
    if (highest.grade_group or 0) > (result.grade_group or 0):
        kind = "nodule" if result.nodules else "core"
        notes.append(f"The slide's score is of all its tumour together. Its highest {kind} is {_in_words(highest)}.")
    return notes


def _reason(examination: Examination, kind: ReasonKind, text: str, windows: Iterable[Box]) -> ReviewReason:
    box = examination.box
    places = [examination.slide.to_bounds(window.moved(box.x, box.y)) for window in list(windows)[:_MAX_PLACES]]
    return ReviewReason(kind=kind, text=text, places=places)


def _in_cores(calls: Sequence[PieceCall]) -> str:
    numbers = sorted({call.piece.core for call in calls if call.piece.core})
    names = [f"core{'s' if len(numbers) > 1 else ''} {', '.join(map(str, numbers))}"] if numbers else []
    if any(call.piece.core == 0 for call in calls):
        names.append("a loose fragment")
    return f" in {' and '.join(names)}" if names else ""


def _in_words(findings: Findings) -> str:
    return findings.score or f"Grade Group {findings.grade_group}"
