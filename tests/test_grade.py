"""Grading one slide with the bundled model."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from helpers import examination_of, rows_of, save
from PIL import Image

import gleason
from gleason.geometry import Box, Raster
from gleason.grading import examine, interpret
from gleason.models import load_bundle, load_model
from gleason.models.bundle import BUNDLED
from gleason.models.pixel_model import PixelGraph
from gleason.models.second_look import look_again
from gleason.synthetic import draw_tissue, write_pyramid
from gleason.tissue import find_tissue

CORE_MM2 = 72 * 256 * 64e-6


@pytest.fixture(scope="module")
def reference(core_slide):
    return gleason.grade(core_slide)


@pytest.mark.slow
@pytest.mark.ci
def test_the_demo_grades_a_synthetic_biopsy_and_says_so(cli, tmp_path):
    finished = cli("demo", "-o", tmp_path)
    (row,) = rows_of(tmp_path / "summary.csv")
    assert (finished.status, row["status"], row["cores"]) == (0, "graded", "2")
    assert "synthetic" in finished.text
    assert float(row["tumour_mm2"]) > 1
    assert "Not for diagnosis" in (tmp_path / row["folder"] / "report.html").read_text()


def test_the_command_stores_what_the_api_returns(cli, core_slide, reference, tmp_path):
    assert cli("grade", core_slide, "-o", tmp_path).status == 0
    (row,) = rows_of(tmp_path / "summary.csv")
    stored = gleason.load_result(tmp_path / row["folder"])
    assert (row["image"], row["score"], stored.foci) == (str(core_slide), reference.score, reference.foci)
    assert float(row["tissue_mm2"]) == pytest.approx(CORE_MM2, rel=0.03)
    assert sum(float(row[f"pattern_{n}_percent"]) for n in (3, 4, 5)) == pytest.approx(100, abs=0.1)
    chances = [float(row[name]) for name in ("p_benign", *(f"p_group_{group}" for group in range(1, 6)))]
    assert (chances, sum(chances)) == (reference.group_probabilities, pytest.approx(1, abs=0.01))
    assert "How likely each Grade Group is" in (tmp_path / row["folder"] / "report.html").read_text()
    tissue = reference.maps.classes > 0
    assert np.array_equal(stored.maps.classes, reference.maps.classes)
    assert np.array_equal(stored.maps.probabilities[tissue], reference.maps.probabilities[tissue])
    fields = json.loads((tmp_path / row["folder"] / "result.json").read_text())
    assert (fields["format_version"], fields["product_version"]) == (3, gleason.__version__)
    assert (fields["model"]["checksum"], fields["settings"]["rule"]) == (load_model().info.checksum, "isup")


def test_the_max_rule_gives_a_group_and_no_score(core_slide):
    result = gleason.grade(core_slide, rule="max")
    assert result.score is None
    assert result.grade_group >= 4
    assert "max rule" in result.message


@pytest.mark.parametrize("scale", [(0.25, 0.25), (0.263, 0.263), (0.5, 0.5), (0.97, 0.97), (0.5, 0.7)])
def test_the_same_tissue_at_another_scale_gets_the_same_result(core_pixels, reference, tmp_path, scale):
    pixels = cv2.resize(core_pixels, None, fx=1 / scale[0], fy=1 / scale[1], interpolation=cv2.INTER_CUBIC)
    resolution = {"resolution": (1e4 / scale[0], 1e4 / scale[1]), "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(tmp_path / "s.tif", pixels, tile=(256, 256), compression="jpeg", **resolution)
    result = gleason.grade(tmp_path / "s.tif")
    assert result.score == reference.score
    assert result.tissue_mm2 == pytest.approx(reference.tissue_mm2, rel=0.03)
    # The aim is 3% here too, which the built-in model misses: see its card.
    assert result.tumour_mm2 == pytest.approx(reference.tumour_mm2, rel=0.05)


@pytest.mark.parametrize(("pattern", "score"), [(1, "benign"), (3, "3+3"), (4, "4+4")])
def test_the_built_in_model_keeps_its_result_on_drawn_slides(pattern, score):
    """This guards the bundle and the path to it. Drawn tissue says nothing about accuracy."""
    mask = np.pad(np.full((72, 96), pattern, np.uint8), 16)
    assert gleason.grade(draw_tissue(mask), mpp=1).score == score


def in_one_piece(predict, framed, tiling, box):
    """The probabilities that `predict` gives for an image with its margins, in the cells of `box`."""
    answer = predict(framed[None]).probabilities[0]
    cells = Raster(answer, Box(0, 0, answer.shape[1], answer.shape[0]), tiling.stride * tiling.mpp)
    return cells.resampled(box, 8).values


@pytest.mark.parametrize("name", ["panda/images/287288c13cab.tiff", "tolkach/regions/01.jpg"])
def test_moving_the_block_grid_changes_at_most_one_percent_of_real_tissue(shared, name):
    model = load_model()
    tiling = model.tiling
    with gleason.open_slide(shared / "data" / name, 1) as slide:
        usual = examine(slide, model)
        smaller = tiling.model_copy(update={"tile": 608 + 2 * tiling.margin})
        moved = examine(slide, replace(model, tiling=smaller))
        whole = slide.box(tiling.mpp).scaled(1 / tiling.square).scaled(tiling.square)
        plain = in_one_piece(
            model.predict, slide.read_mirrored(whole.grown(tiling.margin), tiling.mpp), tiling, usual.box
        )
        plain = (255 * plain).round().astype(np.uint8)
        tissue = Raster(usual.examined, usual.box, 8)
        look_again(slide, tissue, plain, lambda block: model.predict(block[None]).probabilities[0], tiling, 1)
    found = usual.probabilities[usual.examined].argmax(axis=1)
    assert np.mean(moved.probabilities[usual.examined].argmax(axis=1) != found) <= 0.01
    # In one piece, the rim of each fragment also sees the glass beyond a block's margin.
    assert np.mean(plain[usual.examined].argmax(axis=1) != found) <= 0.01


@pytest.mark.parametrize("stored", [0.25, 0.5])
def test_the_fast_path_gives_the_score_and_areas_of_a_plain_one(shared, tmp_path, stored):
    """Plain: OpenSlide decodes everything at full size, and the floating-point graph takes it in one piece."""
    source = np.asarray(Image.open(shared / "data/tolkach/regions/01.jpg"))[:576, :896]
    padded = cv2.copyMakeBorder(source, 96, 96, 64, 320, cv2.BORDER_CONSTANT, value=(242, 242, 242))
    write_pyramid(tmp_path / "s.tif", cv2.resize(padded, None, None, 1 / stored, 1 / stored, cv2.INTER_CUBIC), stored)
    with openslide.OpenSlide(tmp_path / "s.tif") as slide:
        full = slide.read_region((0, 0), 0, slide.dimensions).convert("RGB")
    model, overview = load_model(), np.asarray(full.reduce(round(8 / stored)))
    tiling, factor = model.tiling, stored / model.tiling.mpp
    pixels = cv2.resize(np.asarray(full), None, None, factor, factor, cv2.INTER_AREA)
    rows, columns = ((tiling.margin, tiling.margin + -side % tiling.square) for side in pixels.shape[:2])
    framed = np.pad(pixels, (rows, columns, (0, 0)), mode="symmetric")
    predict = PixelGraph(load_bundle().read("model.float.onnx"))
    exact = in_one_piece(predict, framed, tiling, Box(0, 0, overview.shape[1], overview.shape[0]))
    plain = interpret(examination_of(exact, find_tissue(overview).stained, model=model), gleason.Settings())

    result = gleason.grade(tmp_path / "s.tif")
    assert result.score == plain.score != "benign"
    assert (result.tissue_mm2, result.tumour_mm2) == pytest.approx((plain.tissue_mm2, plain.tumour_mm2), rel=0.03)


@pytest.mark.parametrize("damage", ["all", "end"])
def test_one_corrupt_tile_costs_only_its_own_area(core_pixels, tmp_path, damage):
    write_pyramid(tmp_path / "s.tif", core_pixels, 1)
    with tifffile.TiffFile(tmp_path / "s.tif") as tiff:
        start, size = tiff.pages[0].dataoffsets[2], tiff.pages[0].databytecounts[2]
    with (tmp_path / "s.tif").open("r+b") as file:
        file.seek(start if damage == "all" else start + size // 2)
        file.write(bytes(size if damage == "all" else size // 2))
    result = gleason.grade(tmp_path / "s.tif")
    assert result.unexamined_mm2["unreadable"] == pytest.approx(0.512 * 0.352, rel=0.1)
    assert result.tissue_mm2 + result.unexamined_mm2["unreadable"] == pytest.approx(CORE_MM2, rel=0.03)
    assert "damaged" in result.review_reasons[0].text


def test_a_corrupt_tile_in_the_pyramid_is_read_from_full_resolution(core_slide, reference, tmp_path):
    content = bytearray(core_slide.read_bytes())
    with tifffile.TiffFile(core_slide) as tiff:
        start = tiff.pages[1].dataoffsets[0]
    content[start : start + 500] = bytes(500)
    (tmp_path / "s.tif").write_bytes(content)
    result = gleason.grade(tmp_path / "s.tif")
    assert (result.score, result.unexamined_mm2) == (reference.score, {})
    assert result.tissue_mm2 == pytest.approx(reference.tissue_mm2, rel=0.01)


@pytest.mark.slow
@pytest.mark.ci
def test_every_real_file_is_graded_or_refused_with_its_cause(shared, tmp_path):
    results = gleason.grade_cohort(shared / "formats", tmp_path).values()
    expected = {
        "camelyon_challenge": ("not_gradable", "needs 1.3 µm/px"),
        "cmu1-jpeg": ("graded", "may not be prostate"),
        "openslide-boxes": ("no_tissue", ""),
        "TRITC": ("not_gradable", "fluorescence"),
        "slide_with_ink": ("failed", "--mpp"),
        "train_images": ("graded", ""),
        "ffcbb416": ("not_gradable", "mask"),
        "tcga": ("failed", "--mpp"),
        "Region.jpeg": ("failed", "0.00499"),
        "Region.webp": ("failed", "0.00499"),
        "test-mask": ("not_gradable", ""),
    }
    for name, (status, cause) in expected.items():
        (result,) = [each for each in results if name in each.image]
        assert (result.status, cause in result.message) == (status, True), name
    assert not any("unexpected" in result.message for result in results)


def test_the_real_biopsy_has_its_known_area(shared):
    result = gleason.grade(next((shared / "formats/panda/train_images").iterdir()))
    assert 0.7 <= result.tissue_mm2 <= 1.0
    assert len(result.needle_cores) == 1


@pytest.mark.parametrize("name", ["svs/cmu-1-small-region.svs", "tiff/CMU-1-Small-Region.webp.tiff"])
def test_skin_gets_no_confident_grade(shared, name):
    assert "unlike" in gleason.grade(shared / "formats" / name, mpp=0.499).message


def test_info_describes_slides_and_bundles(cli, core_slide, core_pixels, tmp_path):
    assert "1 x 1 µm/px, from the TIFF resolution tags" in cli("info", core_slide).text
    assert "unknown" in cli("info", save(tmp_path / "s.jpg", core_pixels)).text
    assert "benign, 3, 4, 5" in cli("info", BUNDLED).text


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--mpp", "0"], "implausible"),
        (["--mpp", "nan"], "implausible"),
        (["--model", "nowhere"], "not a model bundle"),
        (["--cleanup-um", "20"], "--rule max"),
        (["--specimen", "smear"], "smear"),
        (["--device", "cuda"], "onnxruntime-gpu"),
        (["nowhere.svs"], "no file or folder"),
    ],
)
def test_a_wrong_call_exits_with_2(cli, core_slide, tmp_path, options, cause):
    finished = cli("grade", core_slide, "-o", tmp_path, *options)
    assert finished.status == 2
    assert cause in finished.text


def test_a_damaged_bundle_is_refused(cli, core_slide, tmp_path):
    graph = shutil.copytree(BUNDLED, tmp_path / "bundle") / "model.int8.onnx"
    graph.write_bytes(graph.read_bytes()[:-1] + b"?")
    finished = cli("grade", core_slide, "-o", tmp_path / "out", "--model", graph.parent)
    assert finished.status == 2
    assert "damaged" in finished.text


def test_help_loads_no_numerical_library_and_grading_no_torch(core_slide):
    script = f"""
import sys, gleason.cli
assert not {{"numpy", "pydantic"}} & set(sys.modules)
gleason.grade({str(core_slide)!r})
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)
