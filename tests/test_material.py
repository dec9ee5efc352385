"""Everything on the glass is examined, or accounted for; and what is not tissue asks for nothing."""

from contextlib import suppress

import cv2
import numpy as np
import pytest
import tifffile
from helpers import ORACLE, PAINTED_MPP, paint, save
from hypothesis import given
from hypothesis import strategies as st

from gleason.datasets import Entry
from gleason.errors import NotGradableError
from gleason.geometry import CELL_MM2, Box, Raster, components
from gleason.grading import grade_entry, grade_slide
from gleason.results import Settings
from gleason.slides import array_slide, open_slide
from gleason.synthetic import draw_tissue, write_pyramid
from gleason.tissue import inspect_tissue, survey_slide
from gleason.tissue.hidden import continued_under

GLASS = (246, 245, 246)
CORE, CORE_MM2 = np.s_[128:512, 128:1408], 0.384 * 1.28
APART, APART_MM2 = np.s_[704:1024, 256:768], 0.32 * 0.512
PENS = {
    "blue": (40, 90, 200),
    "green": (30, 130, 90),
    "black": (25, 25, 28),
    "red": (200, 30, 35),
    "violet": (140, 60, 190),
    "orange": (250, 150, 30),
}
HAEMATOXYLIN, EOSIN = np.float32([[0.65, 0.70, 0.29], [0.07, 0.99, 0.11]])
DAB, FAST_RED = np.float32([[0.27, 0.57, 0.78], [0.21, 0.85, 0.48]])


@pytest.fixture(scope="module")
def cancer():
    """Pattern 4 from edge to edge, at 1 µm/px."""
    return draw_tissue(np.full((40, 64), 4, np.uint8))


@pytest.fixture(scope="module")
def benign_core():
    """A benign core at `CORE`, with room on the glass at `APART`."""
    pixels = np.full((1152, 1536, 3), GLASS, np.uint8)
    pixels[CORE] = draw_tissue(np.ones((48, 160), np.uint8))
    return pixels


def as_slide(pixels, mpp):
    return array_slide(np.ascontiguousarray(pixels.clip(0, 255), np.uint8), mpp)


def graded(pixels, mpp=1):
    """By a network that costs nothing, since its answer is not in question."""
    return grade_slide(as_slide(pixels, mpp), ORACLE, Settings())


def surveyed(pixels, mpp=1):
    slide = as_slide(pixels, mpp)
    return inspect_tissue(slide, survey_slide(slide), threads=1)


def examined_mm2(survey):
    return survey.tissue.sum() * CELL_MM2


def assert_doubted(survey, words):
    """That the only doubt has these words, and is about the piece at `APART`."""
    ((text, places),) = survey.quality.doubts.items()
    assert words in text
    assert places[0] & Box(32, 88, 64, 40).grown(2) == places[0]


def on_glass(pixels, glass):
    return cv2.multiply(pixels, (*np.divide(glass, GLASS), 0))


def beside(slide, piece):
    pixels = slide.copy()
    pixels[APART[0].start :, APART[1].start :][: piece.shape[0], : piece.shape[1]] = piece
    return pixels


def inked(pixels, place, pen, *, opaque=False):
    pixels = pixels.copy()
    pixels[place] = pen if opaque else pixels[place] * (np.float32(pen) / 255)
    return pixels


def density_of(pixels):
    return np.log(np.float32(GLASS) / pixels.clip(min=1)).clip(min=0)


def pixels_of(density):
    return (np.float32(GLASS) * np.exp(-density)).round().astype(np.uint8)


def restained(pixels, eosin=1.0, chromogen=0.0):
    """With that share of the eosin, and with the `chromogen` on the nuclei of the left half."""
    amounts = (density_of(pixels) @ np.linalg.pinv([HAEMATOXYLIN, EOSIN])).clip(min=0)
    blue, pink = amounts[..., :1], amounts[..., 1:]
    positive = np.arange(pixels.shape[1])[:, None] < pixels.shape[1] / 2
    return pixels_of(blue * HAEMATOXYLIN + eosin * pink * EOSIN + blue * positive * chromogen)


def faded(pixels, share):
    return pixels_of(share * density_of(pixels))


def thick(pixels):
    density = density_of(pixels)
    return pixels_of(density + cv2.GaussianBlur(np.roll(density, (9, 13), (0, 1)), (0, 0), 2))


HIDINGS = {
    "ink": lambda pixels: inked(pixels, np.s_[:], PENS["blue"]),
    "blur": lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 3),
    "discoloured": lambda pixels: 0.85 * (0.15 * pixels + 0.85 * pixels.mean(axis=2, keepdims=True)),
    "faded": lambda pixels: faded(pixels, 0.08),
}


def test_a_clean_slide_is_all_examined_and_raises_no_doubt(benign_core, cancer):
    survey = surveyed(beside(benign_core, cancer))
    assert examined_mm2(survey) == pytest.approx(CORE_MM2 + APART_MM2, rel=0.02)
    assert (survey.unexamined_mm2, survey.quality.doubts) == ({}, {})


@pytest.mark.parametrize("cause", HIDINGS)
def test_hidden_cancer_asks_for_review_with_its_area_and_place(benign_core, cancer, cause):
    result = graded(beside(benign_core, HIDINGS[cause](cancer)))
    assert result.unexamined_mm2 == {cause: pytest.approx(APART_MM2, rel=0.2)}
    (reason,) = [reason for reason in result.review_reasons if reason.kind == "unexamined"]
    assert reason.places[0][:2] == pytest.approx((APART[1].start, APART[0].start), abs=40)


@pytest.mark.parametrize("sigma", [3, 30])
def test_blur_is_found_under_a_cameras_noise(benign_core, cancer, sigma):
    pixels = beside(benign_core, cv2.GaussianBlur(cancer, (0, 0), sigma))
    noise = np.random.default_rng(0).integers(-4, 5, (*pixels.shape[:2], 1), np.int16)
    survey = surveyed(pixels + noise)
    assert sum(survey.unexamined_mm2.values()) == pytest.approx(APART_MM2, rel=0.2)


def test_a_soft_piece_beside_sharp_tissue_is_examined_and_doubted(benign_core, cancer):
    survey = surveyed(beside(benign_core, cv2.GaussianBlur(cancer, (0, 0), 1.6)))
    assert (survey.unexamined_mm2, survey.quality.soft.mm2) == ({}, pytest.approx(APART_MM2, rel=0.2))
    assert_doubted(survey, "soft")


def test_a_wholly_blurred_slide_gets_no_grade(benign_core):
    assert graded(cv2.GaussianBlur(benign_core, (0, 0), 4)).status == "not_gradable"


@pytest.mark.parametrize("pen", PENS)
def test_a_wide_stroke_hides_all_the_tissue_under_it_and_none_of_the_glass(benign_core, cancer, pen):
    survey = surveyed(inked(beside(benign_core, cancer), np.s_[600:1120, 60:1400], PENS[pen]))
    assert sum(survey.unexamined_mm2.values()) == pytest.approx(APART_MM2, rel=0.3)
    assert examined_mm2(survey) == pytest.approx(CORE_MM2, rel=0.03)


@pytest.mark.parametrize("opaque", [False, True])
@pytest.mark.parametrize("pen", PENS)
def test_a_band_across_a_core_hides_the_cores_width(benign_core, pen, opaque):
    survey = surveyed(inked(benign_core, np.s_[:, 600:1000], PENS[pen], opaque=opaque))
    assert survey.unexamined_mm2 == {"ink": pytest.approx(0.4 * 0.384, rel=0.25)}
    _, sizes = components(survey.tissue | (survey.unexamined > 0))
    assert sizes[1:].max() * CELL_MM2 > 0.85 * CORE_MM2  # still one core


def test_a_band_across_two_cores_leaves_two_cores(tmp_path):
    mask = np.zeros((330, 700), np.uint8)
    mask[20:90, 20:680] = mask[240:310, 20:680] = 3
    pixels = inked(paint(mask), np.s_[:, 1000:1700], PENS["green"], opaque=True)
    entry = Entry(save(tmp_path / "s.bmp", pixels), mpp=PAINTED_MPP)
    (result,) = grade_entry(entry, ORACLE, Settings()).results
    assert len(result.needle_cores) == 2
    assert result.unexamined_mm2 == {"ink": pytest.approx(2 * 1.4 * 0.56, rel=0.1)}


@given(st.floats(-0.7, 0.7), st.integers(12, 40), st.integers(10, 80))
def test_a_straight_core_is_continued_across_any_band(slope, half_width, band):
    ys, xs = np.ogrid[-150:150, -100:100]
    core = np.abs(ys - slope * xs) < half_width
    cover = np.broadcast_to(np.abs(xs) < band, core.shape)
    hidden = continued_under(cover, core & ~cover)
    assert (hidden & core).sum() > 0.95 * (cover & core).sum()
    assert (hidden & ~core).sum() < 0.4 * (cover & core).sum()


@pytest.mark.parametrize("kind", ["black", "white", "transparent", "missing"])
def test_unscanned_tiles_are_glass_unless_they_cut_through_tissue(benign_core, tmp_path, kind):
    def unexamined_without(blank):
        """`blank` marks tiles of 128 pixels."""
        path, scanned = tmp_path / "s.tif", ~blank.repeat(128, axis=0).repeat(128, axis=1)[..., None]
        if kind == "black":
            tifffile.imwrite(path, benign_core * scanned)
        elif kind == "white":
            tifffile.imwrite(path, np.where(scanned, benign_core, np.uint8(255)))
        elif kind == "transparent":
            tifffile.imwrite(path, np.dstack([benign_core, scanned * np.uint8(255)]), extrasamples=["unassalpha"])
        else:
            boxes = Box(0, 0, 1536, 1152).split(128)
            tiles = (None if gone else benign_core[box.within()] for box, gone in zip(boxes, blank.flat, strict=True))
            tifffile.imwrite(path, tiles, shape=benign_core.shape, dtype=np.uint8, tile=(128, 128))
        with open_slide(path, 1) as slide:
            return survey_slide(slide).unexamined_mm2

    blank = np.zeros((9, 12), bool)
    blank[5:] = True
    assert unexamined_without(blank) == {}
    blank[:, 4:7] = True
    assert unexamined_without(blank) == {"unscanned": pytest.approx(0.384 * 0.384, rel=0.1)}


def test_glass_that_was_blanked_out_all_round_the_tissue_is_still_glass(benign_core):
    pixels = np.zeros_like(benign_core)
    pixels[CORE] = benign_core[CORE]
    survey = surveyed(pixels)
    assert (examined_mm2(survey), survey.unexamined_mm2) == (pytest.approx(CORE_MM2, rel=0.03), {})


def test_a_black_tile_in_tissue_from_edge_to_edge_is_not_blanked_out_glass(cancer):
    pixels = np.tile(cancer, (2, 2, 1))
    pixels[256:384, 256:512] = 0
    assert surveyed(pixels).unexamined_mm2 == {"unscanned": pytest.approx(0.128 * 0.256, rel=0.25)}


def test_a_white_tile_is_found_though_the_light_burns_out_elsewhere(benign_core):
    pixels = benign_core + np.linspace(-40, 20, len(benign_core)).clip(min=0)[:, None, None]
    assert surveyed(pixels).unexamined_mm2 == {}
    pixels[:640, 512:896] = 255
    assert surveyed(pixels).unexamined_mm2 == {"unscanned": pytest.approx(0.384 * 0.384, rel=0.1)}


def test_pale_tissue_beside_dark_is_examined_and_doubted(benign_core, cancer):
    survey = surveyed(beside(benign_core, faded(cancer, 0.25)))
    assert examined_mm2(survey) == pytest.approx(CORE_MM2 + APART_MM2, rel=0.03)
    assert survey.quality.pale.mm2 == pytest.approx(APART_MM2, rel=0.1)
    assert_doubted(survey, "pale")


def test_a_fold_is_examined_and_doubted(benign_core, cancer):
    layers = density_of(cancer) + density_of(cancer[::-1]) + density_of(cancer[:, ::-1])
    assert_doubted(surveyed(beside(benign_core, pixels_of(1.3 * layers))), "folded")


@pytest.mark.parametrize("glass", [GLASS, (255, 255, 255)])
@pytest.mark.parametrize("hue", [(0.1, 0.1, 0.1), (0.05, 0.08, 0.12)], ids=["grey", "brown"])
def test_tissue_that_has_faded_to_another_colour_does_not_vanish(benign_core, cancer, glass, hue):
    ghost = pixels_of(density_of(cancer).mean(axis=2, keepdims=True) * np.float32(hue))
    survey = surveyed(on_glass(beside(benign_core, ghost), glass))
    assert sum(survey.unexamined_mm2.values()) == pytest.approx(APART_MM2, rel=0.3)


@pytest.mark.parametrize("glass", [(245, 218, 236), (215, 235, 215), (235, 225, 200), (222, 222, 222)])
def test_tinted_glass_neither_passes_for_tissue_nor_hides_any(benign_core, cancer, glass):
    survey = surveyed(on_glass(beside(benign_core, faded(cancer, 0.08)), glass))
    assert examined_mm2(survey) == pytest.approx(CORE_MM2, rel=0.05)
    assert survey.unexamined_mm2 == {"faded": pytest.approx(APART_MM2, rel=0.25)}


@pytest.mark.parametrize("share", [0.05, 0.1, 0.2])
@pytest.mark.parametrize("margin", [0, 200])
def test_a_wholly_faded_cancer_is_neither_no_tissue_nor_quietly_benign(cancer, share, margin):
    pixels = cv2.copyMakeBorder(faded(cancer, share), *[margin] * 4, cv2.BORDER_CONSTANT, value=GLASS)
    survey = surveyed(pixels)
    assert survey.unexamined_mm2.get("faded", 0) + survey.quality.pale.mm2 > 0.6 * APART_MM2


@pytest.mark.parametrize(("height", "width"), [(80, 1024), (200, 200)], ids=["sliver", "fragment"])
def test_slivers_and_fragments_are_tissue(benign_core, cancer, height, width):
    piece = np.hstack([cancer, cancer])[:height, :width]
    pixels = beside(benign_core, piece)
    found = examined_mm2(surveyed(pixels)) - examined_mm2(surveyed(benign_core))
    assert found == pytest.approx(height * width / 1e6, rel=0.1)
    blurred = surveyed(np.vstack([pixels[:600], HIDINGS["blur"](pixels[600:])]))
    assert blurred.unexamined_mm2 == {"blur": pytest.approx(found, rel=0.2)}


@pytest.mark.parametrize("width", [10, 40])
def test_the_level_edge_of_a_core_is_not_taken_for_pink_glass(width):
    mask = np.zeros((200, 400), np.uint8)
    mask[20 : 20 + width, 20:380], mask[120:180, 20:380] = 4, 1
    survey = survey_slide(as_slide(paint(mask), PAINTED_MPP))
    assert survey.tissue.sum() == pytest.approx(np.count_nonzero(mask), rel=0.01)


def test_tissue_from_edge_to_edge_is_all_found(cancer):
    assert surveyed(cancer).tissue.all()


@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([0.2, 1, 3]), st.sampled_from(sorted(HIDINGS)))
def test_no_cell_is_both_examined_and_unexamined_at_any_size(cancer, height, width, mpp, cause):
    pixels = np.hstack([cancer[:height, :width], HIDINGS[cause](cancer[:height, :width])])
    with suppress(NotGradableError):
        survey = surveyed(pixels, mpp)
        assert not survey.unexamined[survey.tissue].any()


def with_dirt(pixels):
    """Vignetting, a bubble, the edge of a coverslip, dust and three pens, all clear of `CORE`."""
    pixels, random = pixels.copy(), np.random.default_rng(0)
    cv2.circle(pixels, (1150, 850), 200, (90, 90, 95), 25)
    cv2.circle(pixels, (1150, 850), 160, (200, 200, 200), 10)
    cv2.line(pixels, (1480, 0), (1500, 1152), (120, 120, 120), 40)
    for x, y, radius in random.integers((0, 600, 3), (400, 1152, 25), (15, 3)).tolist():
        cv2.circle(pixels, (x, y), radius, (70, 65, 60), -1)
    cv2.line(pixels, (520, 700), (540, 1100), PENS["blue"], 150)
    cv2.line(pixels, (760, 700), (780, 1100), PENS["violet"], 150)
    cv2.line(pixels, (200, 58), (1300, 64), PENS["violet"], 66)
    ys, xs = np.ogrid[-1:1:1152j, -1:1:1536j]
    return pixels * (1 - 0.08 * (xs**2 + ys**2))[..., None] + random.normal(0, 2, (1152, 1536, 1))


def test_marks_on_bare_glass_ask_for_nothing(benign_core):
    survey = surveyed(with_dirt(benign_core))
    assert (survey.unexamined_mm2, survey.quality.doubts) == ({}, {})
    assert examined_mm2(survey) == pytest.approx(CORE_MM2, rel=0.1)  # less its widest lumens
    bare = with_dirt(np.full_like(benign_core, GLASS))
    assert graded(bare).status == "no_tissue"


@pytest.mark.parametrize("tint", [(0, 1, 0.3), (1, 0, 1), (0.5, 1, 0.2)], ids=["pink", "green", "purple"])
@pytest.mark.parametrize("shape", ["steps", "ramps down"])
def test_a_scanners_tinted_stripes_neither_pass_for_tissue_nor_hide_any(benign_core, cancer, tint, shape):
    rows, columns = np.ogrid[:1152, :1536]
    depth = columns // 400 % 2 if shape == "steps" else rows % 500 / 500
    light = (1 - 0.07 * depth[..., None] * tint).astype(np.float32)
    survey = surveyed(beside(benign_core, faded(cancer, 0.08)) * light)
    pale = survey.quality.pale.mm2  # on a pink stripe, faded tissue is dark enough to be examined and doubted
    assert examined_mm2(survey) - pale == pytest.approx(CORE_MM2, rel=0.05)
    assert pale + sum(survey.unexamined_mm2.values()) == pytest.approx(APART_MM2, rel=0.25)


@pytest.mark.parametrize("share", [0.04, 0.05, 0.07, 0.1])
def test_a_faded_core_right_across_the_scan_is_not_a_stripe(benign_core, cancer, share):
    pixels = benign_core.copy()
    pixels[704:1024] = np.tile(faded(cancer, share), (1, 3, 1))
    assert surveyed(pixels).unexamined_mm2 == {"faded": pytest.approx(3 * APART_MM2, rel=0.25)}


@pytest.mark.parametrize(("width", "softness"), [(30, 3), (60, 8), (120, 15)])
def test_the_purple_edge_of_a_coverslip_is_no_core(benign_core, width, softness):
    line = cv2.line(np.zeros(benign_core.shape[:2], np.float32), (0, 850), (1536, 900), 1, width)
    density = cv2.GaussianBlur(line, (0, 0), softness)[..., None] * density_of(np.uint8([150, 110, 170]))
    survey = surveyed(benign_core * np.exp(-density))
    assert (examined_mm2(survey), survey.unexamined_mm2) == (pytest.approx(CORE_MM2, rel=0.03), {})


@pytest.mark.parametrize("hide", [np.copy, *HIDINGS.values(), lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 15)])
def test_a_straight_sliver_right_across_the_scan_is_not_a_coverslip(benign_core, cancer, hide):
    pixels = benign_core.copy()
    pixels[800:960] = np.tile(hide(cancer), (1, 3, 1))[:160]
    assert surveyed(pixels).all_tissue.sum() * CELL_MM2 == pytest.approx(CORE_MM2 + 0.16 * 1.536, rel=0.1)


def test_white_padding_beside_tinted_glass_is_not_a_stripe(benign_core):
    pixels = on_glass(benign_core, (250, 238, 248))
    pixels[640:, 768:] = pixels[:640, 512:896] = 255
    survey = surveyed(pixels)
    assert examined_mm2(survey) == pytest.approx(0.7 * CORE_MM2, rel=0.05)
    assert survey.unexamined_mm2 == {"unscanned": pytest.approx(0.384 * 0.384, rel=0.1)}


def test_grey_glass_does_not_thicken_a_section(benign_core):
    clear, grey = (surveyed(on_glass(benign_core, glass)).quality for glass in (GLASS, (180, 180, 180)))
    assert (grey.density, grey.doubts) == (pytest.approx(clear.density, abs=0.03), {})


@pytest.mark.parametrize("share", [0.04, 0.06, 0.08])
def test_faded_tissue_is_found_whole_under_a_cameras_noise(benign_core, cancer, share):
    pixels = beside(benign_core, faded(cancer, share))
    survey = surveyed(pixels + np.random.default_rng(0).normal(0, 3, (*pixels.shape[:2], 1)).round())
    assert survey.unexamined_mm2 == {"faded": pytest.approx(APART_MM2, rel=0.25)}


def test_a_smudge_and_the_pink_edge_of_a_red_pen_ask_for_nothing(benign_core):
    mottle = cv2.resize(np.random.default_rng(0).normal(232, 3, (12, 20)), (512, 320), interpolation=cv2.INTER_CUBIC)
    pixels = beside(benign_core, np.dstack([mottle] * 3))
    stroke = cv2.blur(cv2.line(np.zeros(pixels.shape[:2], np.float32), (1000, 750), (1350, 950), 1, 200), (25, 25))
    survey = surveyed(pixels * (np.float32(PENS["red"]) / 255) ** stroke[..., None])
    assert (examined_mm2(survey), survey.unexamined_mm2) == (pytest.approx(CORE_MM2, rel=0.02), {})


@pytest.mark.parametrize("glass", [(255, 255, 255), (240, 238, 241), (200, 200, 200), (226, 219, 226)])
@pytest.mark.parametrize(("noise", "mpp"), [(0, 1), (12, 1), (2.5, 8)])
def test_glass_is_no_tissue(tmp_path, glass, noise, mpp):
    """At 8 µm/px the noise is in the overview itself, smoothed by JPEG."""
    pixels = np.random.default_rng(0).normal(glass, noise, (512, 512, 3)).clip(0, 255).astype(np.uint8)
    write_pyramid(tmp_path / "glass.tif", pixels, mpp)
    with open_slide(tmp_path / "glass.tif") as slide:
        survey = survey_slide(slide)
    assert (survey.tissue.any(), survey.unexamined_mm2) == (False, {})


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda pixels: restained(pixels, eosin=0, chromogen=DAB), "immunostain"),
        (lambda pixels: restained(pixels, eosin=0, chromogen=FAST_RED), "immunostain"),
        (lambda pixels: restained(pixels, eosin=0), "haematoxylin alone"),
        (lambda pixels: faded(restained(pixels, eosin=0), 0.4), "haematoxylin alone"),
        (lambda pixels: inked(restained(pixels, eosin=0, chromogen=DAB), np.s_[700:], PENS["blue"]), "immunostain"),
        (lambda pixels: pixels[..., [0, 2, 1]], "colours of H&E"),
        (lambda pixels: cv2.cvtColor(pixels, cv2.COLOR_RGB2GRAY), "greyscale"),
        (lambda pixels: (255 - pixels) * np.uint8([0, 1, 0]), "fluorescence"),
        (lambda pixels: (pixels[..., 1] < 200).astype(np.uint8) * 3, "mask"),
        (lambda pixels: np.where(cv2.blur(pixels, (99, 99))[..., 1:2] < 200, np.uint8([200, 0, 200]), 255), "mask"),
    ],
)
def test_what_is_not_h_and_e_is_not_graded(benign_core, change, cause):
    result = graded(change(benign_core))
    assert (result.status, result.score) == ("not_gradable", None)
    assert cause in result.message


@pytest.mark.parametrize("chromogen", [DAB, FAST_RED])
def test_an_immunostained_section_beside_h_and_e_is_left_out_whole(benign_core, cancer, chromogen):
    survey = surveyed(beside(benign_core, restained(cancer, eosin=0, chromogen=chromogen)))
    assert examined_mm2(survey) == pytest.approx(CORE_MM2, rel=0.03)
    assert sum(survey.unexamined_mm2.values()) == pytest.approx(APART_MM2, rel=0.2)


@pytest.mark.parametrize("change", [lambda pixels: restained(pixels, eosin=0.4), lambda pixels: faded(pixels, 0.5)])
def test_bluish_or_pale_h_and_e_is_examined(benign_core, change):
    survey = surveyed(change(benign_core))
    assert (examined_mm2(survey), survey.unexamined_mm2) == (pytest.approx(CORE_MM2, rel=0.1), {})


@pytest.mark.parametrize(
    ("change", "mpp", "words"),
    [
        (lambda pixels: pixels, 0.1, "--mpp"),
        (lambda pixels: pixels, 0.4, "--mpp"),
        (lambda pixels: pixels, 2, "--mpp"),
        (lambda pixels: cv2.resize(pixels, None, fx=2, fy=2), 1, "--mpp"),
        (lambda pixels: cv2.GaussianBlur(pixels, (0, 0), 1.2), 1, "soft"),
        (thick, 1, "thick"),
    ],
    ids=["ten times too fine", "a little too fine", "twice too coarse", "enlarged", "soft", "thick"],
)
def test_a_poor_scan_or_a_wrong_scale_asks_for_review(cancer, change, mpp, words):
    result = graded(change(np.tile(cancer, (2, 2, 1))), mpp)
    assert any(words in reason.text for reason in result.review_reasons)


def test_pixels_that_are_not_square_ask_for_review(cancer, tmp_path):
    tifffile.imwrite(tmp_path / "s.tif", cancer, resolution=(12_000, 8000), resolutionunit="CENTIMETER")
    (result,) = grade_entry(Entry(tmp_path / "s.tif"), ORACLE, Settings()).results
    assert "not square" in result.message


def test_a_true_fine_scale_is_not_doubted(cancer):
    quality = surveyed(cv2.resize(cancer, None, fx=4, fy=4, interpolation=cv2.INTER_CUBIC), mpp=0.25).quality
    assert quality.fine_sharpness is not None
    assert quality.doubts == {}


def test_tissue_shrunk_to_a_speck_by_a_wrong_scale_is_not_taken_for_glass(benign_core, cancer):
    with pytest.raises(NotGradableError, match="--mpp"):
        surveyed(beside(np.full_like(benign_core, GLASS), cancer), mpp=0.1)


def test_real_ink_is_found(shared):
    with open_slide(shared / "formats/overviews/slide_with_ink.jpeg", 2) as slide:
        survey = survey_slide(slide)
    assert Raster(survey.unexamined, survey.box, 8).crop(Box(950, 205, 20, 12)).values.all()
    assert survey.unexamined_mm2 == {"ink": pytest.approx(0.13, abs=0.04)}
