"""A slide and its findings as the page draws them. Positions are in level-0 pixels."""

import math
from dataclasses import asdict
from typing import Any

import numpy as np
import shapely

from gleason.geometry import MAP_MPP
from gleason.grading.corrections import corrected
from gleason.grading.drawing import drawn_values
from gleason.labels import BENIGN, UNLABELLED, css_colour
from gleason.report.shading import UNCERTAINTY_SCALE, heat_scale
from gleason.report.words import headline, likely_groups, unexamined_areas
from gleason.results import Corrections, Findings, Maps, Result, SlideInfo
from gleason.results.corrections import EXCLUDED, UNGRADED_CANCER
from gleason.results.outlines import outline
from gleason.results.provenance import Bounds
from gleason.results.result import verdict_of
from gleason.viewer.slides import MAX_ZOOM, TILE, ZOOM_0_MPP, ShownSlide

Json = dict[str, Any]

_SMOOTHING_CELLS = 0.3  # a line through the middles of cells' edges passes 0.35 from the nearest centre


def describe_slide(shown: ShownSlide) -> Json:
    """What no review changes: the slide's place and scale, and the model's own result."""
    result = shown.result
    return result.model_dump(mode="json", include={"status", "review_reasons", "notes"}) | {
        "headline": headline(result, result.status),
        "likely": likely_groups(result),
        "classes": [
            {"name": member.name, "title": member.title, "colour": css_colour(member.colour)}
            for member in (*result.classes.classes, UNGRADED_CANCER)
        ],
        "scales": {"heat": asdict(heat_scale(result.classes)), "uncertainty": asdict(UNCERTAINTY_SCALE)},
        "has_map": result.maps is not None,
        "has_cores": result.settings.specimen == "biopsy",
        "problem": shown.problem,
        "view": _view(result, result.slide) if result.slide and shown.has_pixels else None,
    }


def describe_findings(result: Result, corrections: Corrections) -> Json:
    """The figures and shapes of the corrected result."""
    drawn = corrected(result, corrections.model_copy(update={"score": None}))
    final = corrected(drawn, corrections.model_copy(update={"outlines": [], "core_outlines": []}))
    described = describe_figures(final) | {
        "headline": headline(final, final.status),
        "drawn_verdict": verdict_of(drawn, drawn.status),
        "grade_note": final.grade_note,
        "has_signs_of_cancer": bool(corrections.signs_of_cancer),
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
        if corrections.outlines:
            values = drawn_values(corrections.outlines, result.maps)
            areas.append(("benign", outline(values == BENIGN, maps.box)))
            areas.append((EXCLUDED, outline(values == UNLABELLED, maps.box)))
        described["areas"] = [
            {"kind": kind, "rings": _rings(shape, maps)} for kind, shape in areas if not shape.is_empty
        ]
    return described


def describe_figures(findings: Findings) -> Json:
    return findings.model_dump(include={*Findings.model_fields, "number", "repeats", "axis", "bounds"}) | {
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
        bounds = (x - 1.5 * radius, y - 1.5 * radius, x + 1.5 * radius, y + 1.5 * radius)
    finest_zoom = min(MAX_ZOOM, math.ceil(math.log2(ZOOM_0_MPP / min(slide.mpp)) - 0.1))
    return {"bounds": bounds, "mpp": slide.mpp, "finest_zoom": finest_zoom, "tile": TILE}


def _rings(shape: shapely.Geometry, maps: Maps) -> list[Any]:
    """The rings of `shape`, smoothed so little that they hold just its own cells: the page relabels foci by them."""
    rings = shapely.segmentize(shapely.get_rings(shapely.get_parts(shape)), 1)
    corners, ring_of = shapely.get_coordinates(rings, return_index=True)
    is_edge = ring_of[1:] == ring_of[:-1]
    through_middles = shapely.linestrings(((corners[1:] + corners[:-1]) / 2)[is_edge], indices=ring_of[1:][is_edge])
    smooth = shapely.simplify(through_middles, _SMOOTHING_CELLS, preserve_topology=False)
    pixels_per_cell = MAP_MPP / np.array(maps.examination.slide.mpp)
    return [(shapely.get_coordinates(ring) * pixels_per_cell).round(1).tolist() for ring in smooth]
