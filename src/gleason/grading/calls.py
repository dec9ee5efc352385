"""Calling each piece of a specimen benign, suspicious or cancer on its own evidence, and grading what is cancer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gleason.geometry import Array, Box, boxes_by_value, occupied_boxes, regions
from gleason.results import Core, Examination
from gleason.scoring import Grade, Specimen
from gleason.scoring.foci import FocusMap, find_tumour, map_foci
from gleason.scoring.likelihood import cancer_probability, cancer_threshold
from gleason.scoring.tumours import GradedTumour, find_nodules, grade_tumour
from gleason.thresholds import SUSPICIOUS_FROM
from gleason.tissue.needle_cores import find_cores

_SURE_OF_CANCER = 0.75
_LEAST_PLACE = 28  # cells: a place is shown with enough round it to be judged


@dataclass(frozen=True, eq=False)
class Piece:
    """A needle core, some loose fragments, or all the tissue of a specimen that has no needle cores."""

    core: int | None
    """0 for loose fragments."""
    window: Box
    """In the examination's arrays."""
    tissue: Array
    """Its examined cells within `window`."""


def needle_cores(examination: Examination, specimen: Specimen) -> tuple[Array, list[Core], list[int]]:
    """Each cell's core number, the cores with their axes, and the numbers of those that touch. Only of a biopsy."""
    # Ink, blur or a missing tile across a core does not break it in two.
    tissue = examination.all_tissue
    if specimen != "biopsy":
        return np.zeros(tissue.shape, np.uint8), [], []
    found = find_cores(tissue, examination.probabilities)
    origin = (examination.box.x, examination.box.y)
    cores = [
        Core(number=number, axis=[examination.slide.to_pixels(*point) for point in axis + origin], profile=profile)
        for number, (axis, profile) in enumerate(zip(found.axes, found.profiles, strict=True), 1)
    ]
    return found.numbers, cores, found.touching


def pieces_of(examination: Examination, specimen: Specimen, core_numbers: Array) -> list[Piece]:
    examined = examination.examined
    if specimen != "biopsy":
        pieces = [Piece(None, Box(0, 0, *examined.shape[::-1]), examined)]
    else:
        pieces = [
            Piece(number, box, examined[box.within()] & (core_numbers[box.within()] == number))
            for number, box in boxes_by_value(core_numbers).items()
        ]
        loose = examined & (core_numbers == 0)
        pieces += [Piece(0, box, loose[box.within()]) for box in occupied_boxes(loose)]
    return [piece for piece in pieces if piece.tissue.any()]


@dataclass(frozen=True)
class Tumour:
    window: Box
    graded: GradedTumour


@dataclass(frozen=True)
class PieceCall:
    """Boxes are in the examination's arrays."""

    piece: Piece
    strength: float
    """Of its strongest focus."""
    cancer_probability: float
    """By the map alone."""
    strongest_focus: Box
    tumours: list[Tumour]
    """One if the piece is cancer, or one for each nodule of a resection."""
    is_in_doubt: bool
    """Whether it may be benign though it has tumours, or cancer though it has none."""
    other_grades: dict[Grade, list[Box]]
    """Those that its tumours may well have instead, each with the places that would give it."""

    @property
    def is_suspicious(self) -> bool:
        return self.is_in_doubt and not self.tumours


def call_pieces(examination: Examination, pieces: Sequence[Piece], specimen: Specimen) -> list[PieceCall]:
    """A call for each piece, from the one that is likeliest to hold cancer down."""
    model, slide_groups = examination.model, examination.calibrated_groups
    mapped = sorted(((piece, _map_piece(examination, piece)) for piece in pieces), key=lambda pair: -pair[1].strongest)
    # The strength from which a focus is called cancer, and that from which the map alone would call it so.
    threshold = map_threshold = cancer_threshold(model.thresholds, model.certainty)
    if slide_groups:
        # A model's answer for the whole slide leads. Cancer has at least the strongest focus, and benign has none.
        threshold = min(threshold, mapped[0][1].strongest) if slide_groups[0] <= 0.5 else np.inf
    # Foci that were cancer in some poses and not in others are in doubt, whichever side their mean falls on.
    split_places = [look.place for look in examination.second_looks if look.weakest < map_threshold <= look.strongest]

    calls: list[PieceCall] = []
    for piece, foci in mapped:
        probability = cancer_probability(foci.strongest, model.thresholds, model.certainty)
        place, tumours = foci.place.moved(piece.window.x, piece.window.y), []
        split = [each for each in split_places if piece.tissue[(each & piece.window).within(piece.window)].any()]
        if foci.strongest >= threshold:
            cells = find_tumour(examination.probabilities[piece.window.within()], piece.tissue, foci, threshold)
            tumours = _graded_tumours(examination, piece.window, cells, specimen)
            reported = 1 - slide_groups[0] if slide_groups else probability
            is_in_doubt = min(probability, reported) < _SURE_OF_CANCER or any(each & place == place for each in split)
        elif slide_groups:  # beside that answer, the map raises a doubt only where it would have called cancer
            is_in_doubt = probability >= 0.5 or (not calls and 1 - slide_groups[0] >= SUSPICIOUS_FROM)
        else:
            is_in_doubt = probability >= model.thresholds.suspicious_from
            if split and not is_in_doubt:
                place, is_in_doubt = split[0], True
        shown = place.grown(max(0, _LEAST_PLACE - min(place.width, place.height)) // 2) & piece.window
        others = _other_grades(examination, piece, foci, tumours, specimen) if tumours else {}
        calls.append(PieceCall(piece, foci.strongest, probability, shown, tumours, is_in_doubt, others))
    return calls


def _other_grades(
    examination: Examination, piece: Piece, foci: FocusMap, tumours: Sequence[Tumour], specimen: Specimen
) -> dict[Grade, list[Box]]:
    """What the tumours could be by their own patterns, with the suspicious foci too, or without the faint ones."""
    others: dict[Grade, list[Box]] = defaultdict(list)
    for tumour in tumours:
        for grade in tumour.graded.other_grades:
            others[grade] += [box.moved(tumour.window.x, tumour.window.y) for box in tumour.graded.doubtful_places]
    if examination.slide_groups:  # that answer has weighed every focus already
        return others

    model, probabilities = examination.model, examination.probabilities[piece.window.within()]
    widest, own, surest = (
        find_tumour(probabilities, piece.tissue, foci, cancer_threshold(model.thresholds, model.certainty, each))
        for each in (model.thresholds.suspicious_from, 0.5, _SURE_OF_CANCER)
    )
    highest = max(tumour.graded.grade.grade_group or 0 for tumour in tumours)
    for cells, is_wider in ((widest, True), (surest, False)):
        if not cells.any() or np.array_equal(cells, own):
            continue
        graded = [tumour.graded for tumour in _graded_tumours(examination, piece.window, cells, specimen)]
        grades = [each.grade for each in graded]
        if is_wider:  # a focus that is too small to be cancer may also be too small for its pattern to count
            grades += [grade for each in graded for grade in each.other_grades if grade not in others]
        grade = max(grades, key=lambda grade: grade.grade_group or 0)
        group = grade.grade_group or 0
        if group > highest if is_wider else group < highest:
            others[grade] += [box.moved(piece.window.x, piece.window.y) for box, _ in regions(cells ^ own)]
    return others


def _map_piece(examination: Examination, piece: Piece) -> FocusMap:
    slide = examination.slide
    # An image that is smaller than a focus, such as a patch, is judged as a whole.
    longer_side_mm = max(slide.width * slide.mpp[0], slide.height * slide.mpp[1]) / 1000
    focus_mm2 = min(examination.model.thresholds.focus_mm2, longer_side_mm**2)
    return map_foci(examination.probabilities[piece.window.within()], piece.tissue, focus_mm2)


def tumours_or_strongest(examination: Examination, calls: Sequence[PieceCall], specimen: Specimen) -> list[Tumour]:
    """All the tumours or, if there is none, the strongest focus as if it were one."""
    if tumours := [tumour for call in calls for tumour in call.tumours]:
        return tumours
    square, piece = calls[0].strongest_focus, calls[0].piece
    return [_grade_cells(examination, square, piece.tissue[square.within(piece.window)], specimen)]


def _graded_tumours(examination: Examination, window: Box, cells: Array, specimen: Specimen) -> list[Tumour]:
    box = Box.around(cells)
    parts = find_nodules(cells) if specimen == "resection" else [(box, cells[box.within()])]
    return [_grade_cells(examination, part.moved(window.x, window.y), own, specimen) for part, own in parts]


def _grade_cells(examination: Examination, window: Box, cells: Array, specimen: Specimen) -> Tumour:
    """Grade `cells`, which cover `window`, as one tumour."""
    model, probabilities = examination.model, examination.probabilities[window.within()]
    return Tumour(
        window, grade_tumour(probabilities, cells, model.classes, model.thresholds, model.certainty, specimen)
    )
