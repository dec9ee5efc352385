"""A slide and its findings as the page draws them. Positions are in level-0 pixels."""

import math
from collections.abc import Iterable
from dataclasses import asdict
from typing import Any

import cv2
import numpy as np
import shapely

from gleason.geometry import MAP_MPP
from gleason.grading.corrections import contradictions, corrected
from gleason.grading.drawing import drawn_values
from gleason.labels import BENIGN, SUBTYPES, UNLABELLED, TissueClass, css_colour
from gleason.report.shading import UNCERTAINTY_SCALE, heat_scale
from gleason.report.words import headline, likely_groups, subtype_facts, unexamined_areas
from gleason.results import Corrections, Findings, Maps, Result, Review, ReviewReason, SlideInfo
from gleason.results.corrections import EXCLUDED, UNGRADED_CANCER
from gleason.results.outlines import display_rings, outline
from gleason.results.provenance import Bounds
from gleason.results.result import verdict_of
from gleason.results.scan import UNEXAMINED
from gleason.viewer.slides import MAX_ZOOM, TILE, ZOOM_0_MPP, ShownSlide

Json = dict[str, Any]

_SMOOTHING_CELLS = 0.3  # a line through the middles of cells' edges passes 0.35 from the nearest centre


def describe_slide(shown: ShownSlide, model: Result | None) -> Json:
    """The slide's place and scale, and the result under review. `model` is the present one, unless it is hidden."""
    result = shown.result
    return result.model_dump(mode="json", include={"status", "notes", "core_circle"}) | {
        "review_reasons": [
            reason.model_dump(mode="json") | {"centres": [_centre(result, reason, place) for place in reason.places]}
            for reason in result.review_reasons
        ],
        "remedies": list(dict.fromkeys(UNEXAMINED[cause].remedy for cause in result.unexamined_mm2)),
        "headline": headline(result, result.status),
        "model": model
        and {
            "basis": model.fingerprint,
            "is_shown": model.fingerprint == result.fingerprint,
            "headline": headline(model, model.status),
            "likely": likely_groups(model),
        },
        "classes": _legend([*result.classes.classes, UNGRADED_CANCER]),
        "subtypes": _legend(SUBTYPES.values()),
        "scales": {"heat": asdict(heat_scale(result.classes)), "uncertainty": asdict(UNCERTAINTY_SCALE)},
        "has_map": result.maps is not None,
        "has_cores": result.settings.specimen == "biopsy",
        "problem": shown.problem,
        "view": _view(result, result.slide) if result.slide and shown.has_pixels else None,
    }


def _legend(classes: Iterable[TissueClass]) -> list[Json]:
    return [{"name": member.name, "title": member.title, "colour": css_colour(member.colour)} for member in classes]


def _centre(result: Result, reason: ReviewReason, place: Bounds) -> tuple[float, float]:
    """The point to show close up. The middle of a curved or scattered place may be glass, or tissue in no doubt."""
    if (maps := result.maps) and (slide := result.slide):
        box = slide.to_box(place) & maps.box
        window = box.within(maps.box)
        doubted = maps.unexamined[window] > 0 if reason.kind == "unexamined" else maps.classes[window] > BENIGN
        if doubted.any():
            weight = cv2.distanceTransform(np.pad(doubted, 1).view(np.uint8), cv2.DIST_L2, 3)[1:-1, 1:-1]
        else:  # no focus was called here, so take where cancer is likeliest
            weight = (256 - maps.probabilities[window][..., 0].astype(np.float32)) * (maps.classes[window] > 0)
        if weight.any():
            row, column = divmod(int(cv2.blur(weight, (9, 9), borderType=cv2.BORDER_CONSTANT).argmax()), box.width)
            return slide.to_pixels(box.x + column + 0.5, box.y + row + 0.5)
    return (place[0] + place[2]) / 2, (place[1] + place[3]) / 2


def describe_findings(result: Result, corrections: Corrections, signed: Review | None = None) -> Json:
    """The figures and shapes of the corrected result. If `corrections` are those of `signed`, its figures stand."""
    drawn = corrected(result, corrections.model_copy(update={"score": None}))
    final = corrected(result, corrections) if corrections.score else drawn
    if signed:
        final = final.model_copy(
            update={**dict(signed.measured), "status": "graded" if signed.measured.call else final.status}
        )
    assessed = corrections.as_mapped(final)
    described = describe_figures(final) | {
        "headline": headline(final, final.status),
        "drawn_verdict": verdict_of(drawn, drawn.status),
        "grade_note": final.grade_note,
        "contradictions": contradictions(result, corrections),
        "has_signs_of_cancer": bool(assessed.signs_of_cancer),
        "from_the_map": {name: answer for name, answer in assessed if answer is not getattr(corrections, name)},
        "subtypes": subtype_facts(final),
        "cores": [describe_figures(core) for core in final.cores],
        "nodules": [describe_figures(nodule) for nodule in final.nodules],
        "foci": [],
        "areas": [],
    }
    if result.maps and (maps := final.maps):
        described["foci"] = [
            focus.model_dump(exclude={"probability"}) | {"rings": _rings(shape, maps)}
            for focus, shape in final.outlined_foci
        ]
        areas = [("unexamined", maps.unexamined_outline(cause)) for cause in final.unexamined_mm2]
        areas += [(kind.name, shape) for kind, shape in maps.subtype_outlines]
        if corrections.outlines:
            values = drawn_values(corrections.outlines, result.maps)
            areas.append(("benign", outline(values == BENIGN, maps.box)))
            areas.append((EXCLUDED, outline(values == UNLABELLED, maps.box)))
        described["areas"] = [
            {"kind": kind, "rings": _rings(shape, maps)} for kind, shape in areas if not shape.is_empty
        ]
    return described


def describe_figures(findings: Findings) -> Json:
    return findings.model_dump(include={*Findings.model_fields, "number", "repeats", "is_level", "axis", "bounds"}) | {
        "call": findings.call,
        "involved_percent": findings.involved_percent,
        "span_percent": findings.span_percent,
        "unexamined": unexamined_areas(findings),
    }


def _view(result: Result, slide: SlideInfo) -> Json:
    bounds: Bounds = (0, 0, slide.width, slide.height)
    if result.maps:
        bounds = slide.to_bounds(result.maps.box)
    elif result.core_circle:
        x, y, radius = result.core_circle
        places = [place for reason in result.review_reasons for place in reason.places]  # where a lost core may lie
        boxes = [shapely.Point(x, y).buffer(1.5 * radius), *(shapely.box(*place) for place in places)]
        bounds = shapely.union_all(boxes).bounds
    finest_zoom = min(MAX_ZOOM, math.ceil(math.log2(ZOOM_0_MPP / min(slide.mpp)) - 0.1))
    return {"bounds": bounds, "mpp": slide.mpp, "finest_zoom": finest_zoom, "tile": TILE}


def _rings(shape: shapely.Geometry, maps: Maps) -> list[Any]:
    """The rings of `shape`, smoothed so little that they hold just its own cells: the page relabels foci by them."""
    pixels_per_cell = MAP_MPP / np.array(maps.examination.slide.mpp)
    return [(ring * pixels_per_cell).round(1).tolist() for ring in display_rings(shape, _SMOOTHING_CELLS)]
