"""Calling each piece of a specimen benign, suspicious or cancer, and grading what is cancer."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gleason.geometry import Array, Box
from gleason.grading.pieces import Piece
from gleason.results import Examination
from gleason.scoring import Specimen
from gleason.scoring.foci import FocusMap, Peak, find_tumour, map_foci, peak_in_thin_tissue
from gleason.scoring.likelihood import cancer_probability, cancer_threshold
from gleason.scoring.nodules import find_nodules
from gleason.scoring.tumours import GradedTumour, grade_tumour

SUSPICIOUS_FROM = 0.2
"""A probability of cancer from here to one half is suspicious."""

_SMALL_FOCUS_MM2 = 0.03
# Under these, a benign core is as likely to give the probability as a small cancer is.
_SMALL_FOCUS_PROBABILITY = 0.9
_THIN_FOCUS_PROBABILITY = 0.75  # lower, since glass on both sides makes the network less sure


@dataclass(frozen=True)
class Tumour:
    window: Box
    graded: GradedTumour


@dataclass(frozen=True)
class PieceCall:
    """Boxes are in the examination's arrays."""

    piece: Piece
    cancer_probability: float
    """By the map alone."""
    strongest_focus: Box
    tumours: list[Tumour]
    """One if the piece is cancer, or one for each nodule of a resection."""
    is_suspicious: bool


def map_piece(examination: Examination, piece: Piece, focus_mm2: float) -> FocusMap:
    slide = examination.slide
    # An image that is smaller than the square, such as a patch, is judged as a whole.
    narrower_side_mm = min(slide.width * slide.mpp[0], slide.height * slide.mpp[1]) / 1000
    probabilities = examination.probabilities[piece.window.within()]
    return map_foci(probabilities, piece.tissue, min(focus_mm2, narrower_side_mm**2))


def call_pieces(examination: Examination, pieces: Sequence[Piece], specimen: Specimen) -> list[PieceCall]:
    """A call for each piece, from the one that is likeliest to hold cancer down."""
    model = examination.model
    mapped = [(piece, map_piece(examination, piece, model.thresholds.focus_mm2)) for piece in pieces]
    mapped.sort(key=lambda pair: -pair[1].peak.probability)
    threshold = map_threshold = cancer_threshold(model.thresholds, model.certainty)
    if slide_groups := examination.calibrated_groups:
        # A model's answer for the whole slide leads. Cancer has at least the strongest focus, and benign has none.
        threshold = min(threshold, mapped[0][1].peak.probability) if slide_groups[0] <= 0.5 else np.inf

    calls: list[PieceCall] = []
    for piece, foci in mapped:
        probabilities, peak = examination.probabilities[piece.window.within()], foci.peak
        probability = cancer_probability(peak.probability, model.thresholds, model.certainty)
        tumours, is_suspicious = [], False
        if peak.probability >= threshold:
            cells = find_tumour(probabilities, piece.tissue, foci, threshold)
            tumours = _graded_tumours(examination, piece.window, cells, specimen)
        elif _is_suspicious(probability, slide_groups, is_strongest=not calls):
            is_suspicious = True
        elif small := _focus_too_small_to_call(probabilities, piece.tissue, map_threshold):
            peak, probability, is_suspicious = small, max(probability, SUSPICIOUS_FROM), True
        square = peak.square.moved(piece.window.x, piece.window.y)
        calls.append(PieceCall(piece, probability, square, tumours, is_suspicious))
    return sorted(calls, key=lambda call: -call.cancer_probability)


def _is_suspicious(probability: float, slide_groups: Sequence[float], is_strongest: bool) -> bool:
    if not slide_groups:
        return probability >= SUSPICIOUS_FROM
    # Beside an answer for the whole slide, the map raises a doubt only where it would have called cancer.
    return probability >= 0.5 or (is_strongest and 1 - slide_groups[0] >= SUSPICIOUS_FROM)


def _focus_too_small_to_call(probabilities: Array, tissue: Array, threshold: float) -> Peak | None:
    """A few glands that the network is sure of, or a sliver or crumb that it takes for cancer."""
    small = map_foci(probabilities, tissue, _SMALL_FOCUS_MM2).peak
    if small.probability >= max(_SMALL_FOCUS_PROBABILITY, threshold):
        return small
    thin = peak_in_thin_tissue(probabilities, tissue)
    return thin if thin and thin.probability >= _THIN_FOCUS_PROBABILITY else None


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
