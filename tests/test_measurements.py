"""Cores, lengths, corrections and exports, on painted slides whose answers are known."""

import json

import numpy as np
import pytest
import shapely
import tifffile
from helpers import PAINTED_MPP, grade_painted

from gleason import open_slide, save_result
from gleason.datasets import Entry, read_mask
from gleason.grading.corrections import remeasure
from gleason.grading.drawing import outline_around
from gleason.results import Corrections

CELLS_PER_MM = 125


def draw_core(mask, path, stretches, width_mm=0.7):
    """Along `path`, in mm: each stretch is (value, from, to), in mm from its start."""
    line = shapely.LineString(np.array(path) * CELLS_PER_MM)
    ys, xs = np.indices(mask.shape) + 0.5
    inside = shapely.contains_xy(line.buffer(width_mm * CELLS_PER_MM / 2, cap_style="flat"), xs, ys)
    along = shapely.line_locate_point(line, shapely.points(xs[inside], ys[inside])) / CELLS_PER_MM
    values = np.ones(len(along), np.uint8)
    for value, start, stop in stretches:
        values[(along >= start) & (along < stop)] = value
    mask[inside] = values
    return line.length / CELLS_PER_MM


def canvas():
    return np.zeros((7 * CELLS_PER_MM, 9 * CELLS_PER_MM), np.uint8)


PATHS = {
    "straight": [(0.5, 3), (8.5, 3)],
    "slanted": [(1, 0.7), (8, 6.2)],
    "arc": [(4.5 + 3.5 * np.cos(angle), 1 + 3.5 * np.sin(angle)) for angle in np.linspace(0, np.pi, 40)],
    "wave": [(x, 3.5 + 1.3 * np.sin(x)) for x in np.linspace(0.7, 8.3, 40)],
    "hook": [(1, 1), *((5 + 1.5 * np.sin(a), 2.5 - 1.5 * np.cos(a)) for a in np.linspace(0, np.pi, 20)), (3, 4)],
}


@pytest.mark.parametrize("gap", [0, 0.6])
@pytest.mark.parametrize("name", PATHS)
def test_lengths_are_within_five_percent(tmp_path, name, gap):
    mask = canvas()
    length = draw_core(mask, PATHS[name], [(3, 1, 3), (0, 4, 4 + gap), (4, 5.5, 7)])
    (core,) = grade_painted(tmp_path, mask)[0].cores
    assert (core.score, core.percent["4"]) == ("3+4", pytest.approx(100 * 1.5 / 3.5, abs=1))
    measured = (core.length_mm, core.tumour_length_mm, core.tumour_span_mm)
    assert measured == pytest.approx((length - gap, 3.5, 6 - gap), rel=0.05)
    assert (core.involved_percent, core.span_percent) == pytest.approx(
        np.array([350, 600 - 100 * gap]) / (length - gap), rel=0.05
    )


@pytest.fixture(scope="module")
def three_cores(tmp_path_factory):
    folder, mask = tmp_path_factory.mktemp("cores"), canvas()
    draw_core(mask, [(0.5, 1), (8.5, 1.5)], [(3, 1, 5), (4, 5, 6)])
    draw_core(mask, [(2, 2.3), (6, 2.4)], [])
    draw_core(mask, [(0.5, 5), (8.5, 5.5)], [(3, 1, 5)])
    mask[125:150, 300:330] = 1  # a hole in the first focus
    return folder, grade_painted(folder, mask)[0]


def test_cores_side_by_side_are_scored_apart_and_a_repeated_section_is_pointed_out(three_cores):
    result = three_cores[1]
    assert [(core.score, core.repeats) for core in result.cores] == [("3+4", None), ("benign", None), ("3+3", 1)]
    assert (result.score, result.length_mm) == ("3+4", pytest.approx(20, rel=0.02))
    assert result.needs_review
    assert "Core 3 may be another section of core 1. Both count" in result.message


def test_corrections_change_the_score_and_lengths(three_cores):
    result = three_cores[1]
    assert remeasure(result, Corrections()).cores == result.cores

    def painted(cells, label):
        return remeasure(result, Corrections(outlines=[outline_around(cells, label, result.maps)]))

    assert painted(result.maps.foci == 1, "5").score == "3+5"
    benign = painted(result.maps.foci == 1, "benign")
    assert (benign.score, benign.tumour_length_mm) == ("3+3", pytest.approx(8, rel=0.03))
    without = painted(result.maps.cores == 3, "excluded")
    assert (len(without.cores), without.length_mm) == (2, pytest.approx(12, rel=0.02))
    assert painted(result.maps.cores > 0, "excluded").score is None


def test_resections_get_areas_and_no_lengths(tmp_path):
    mask = np.pad(np.repeat(np.uint8([3, 4, 5]), [240, 148, 12])[None].repeat(200, axis=0), 20)
    (result,) = grade_painted(tmp_path, mask, specimen="resection")
    assert (result.score, result.cores, result.length_mm) == ("3+4", [], None)
    assert "minor pattern 5" in result.message


def test_geojson_is_valid_for_qupath_and_has_the_results_areas(three_cores, tmp_path):
    result = three_cores[1]
    shifted = result.model_copy(update={"slide": result.slide.model_copy(update={"bounds_origin": (100, 40)})})
    save_result(shifted, tmp_path)
    features = json.loads((tmp_path / "patterns.geojson").read_text())["features"]
    shapes = [shapely.geometry.shape(feature["geometry"]) for feature in features]
    assert all(shape.is_valid for shape in shapes)
    assert any(shape.interiors for shape in shapes)
    assert sum(shape.area for shape in shapes) * PAINTED_MPP**2 / 1e6 == pytest.approx(result.tumour_mm2)
    assert shapes[0].bounds == pytest.approx(np.array(result.foci[0].bounds) - (100, 40, 100, 40))
    assert features[0]["properties"]["objectType"] == "annotation"
    assert features[0]["properties"]["classification"] == {"name": "Gleason 4", "color": [213, 94, 0]}


@pytest.mark.parametrize("name", ["patterns.geojson", "patterns.asap.xml", "patterns.ome.tif"])
def test_each_export_imports_again_as_the_same_map(three_cores, tmp_path, name):
    folder, result = three_cores
    save_result(result, tmp_path, asap=True)
    with open_slide(folder / "painted.bmp", PAINTED_MPP) as slide:
        mask = read_mask(tmp_path / name, Entry(slide.path), slide, 8)[result.maps.box.within()]
    for pattern in (3, 4):
        assert np.array_equal(mask == pattern, result.maps.classes == pattern)


def test_the_ome_tiff_is_a_tiled_pyramid_with_a_scale(three_cores, tmp_path):
    save_result(three_cores[1], tmp_path)
    with tifffile.TiffFile(tmp_path / "patterns.ome.tif") as tiff:
        assert tiff.pages[0].subifds
        assert all(level.keyframe.is_tiled and level.dtype == "uint8" for level in tiff.series[0].levels)
        assert 'PhysicalSizeX="8.0"' in tiff.ome_metadata
