from pathlib import Path

import cv2
import imagecodecs
import numpy as np
import openslide
import pytest
import tifffile
from helpers import ORACLE, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from pydicom.uid import ExplicitVRLittleEndian
from slide_files import dataset, difference, whole, write_dicom

from gleason import GleasonError, grade_cohort, open_slide
from gleason.geometry import Box
from gleason.slides import array_slide
from gleason.slides.formats import names_of
from gleason.synthetic import write_pyramid


@pytest.fixture(scope="module")
def pixels(core_pixels):
    return np.ascontiguousarray(core_pixels[100:600, 400:1100])


@pytest.mark.parametrize(
    ("options", "tolerance"),
    [
        ({}, 0),
        ({"rowsperstrip": 37, "compression": "lzw"}, 0),
        ({"tile": (128, 256), "compression": "zlib", "bigtiff": True}, 0),
        ({"tile": (256, 256), "compression": "webp"}, 0),
        ({"tile": (256, 256), "compression": "jpeg2000"}, 0),
        ({"tile": (256, 256), "ome": True}, 0),
        ({"tile": (256, 256), "compression": "jpeg"}, 6),
        ({"rowsperstrip": 64, "compression": "jpeg"}, 6),
        ({"tile": (256, 256), "compression": "jpeg", "compressionargs": {"outcolorspace": "rgb"}}, 3),
    ],
)
def test_tiff_layouts_give_the_right_colours(tmp_path, pixels, options, tolerance):
    tifffile.imwrite(tmp_path / "s.tif", pixels, photometric="rgb", **options)
    assert np.abs(whole(tmp_path / "s.tif") - pixels).mean() <= tolerance


def test_other_sample_layouts_give_the_same_pixels(tmp_path, pixels):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    tifffile.imwrite(tmp_path / "planes.tif", pixels.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    tifffile.imwrite(tmp_path / "16.tif", pixels.astype(np.uint16) * 257, photometric="rgb", iccprofile=profile)
    cv2.imwrite(tmp_path / "16.png", pixels[..., ::-1].astype(np.uint16) * 257)
    Image.fromarray(pixels).convert("RGBA").save(tmp_path / "alpha.png", icc_profile=profile)
    for path in tmp_path.iterdir():
        assert np.array_equal(whole(path), pixels), path.name


def test_a_palette_image_shows_its_colours(tmp_path, pixels):
    indexed = Image.fromarray(pixels).quantize(64)
    indexed.save(tmp_path / "s.png")
    assert np.array_equal(whole(tmp_path / "s.png"), indexed.convert("RGB"))


def test_transparent_and_sparse_areas_are_glass_and_are_known_to_be_unscanned(tmp_path, pixels):
    clear = np.dstack([pixels[:128, :256], np.full((128, 256), 255, np.uint8)])
    clear[:, 128:, 3] = 0
    save(tmp_path / "clear.png", clear)
    tifffile.imwrite(tmp_path / "clear.tif", clear, tile=(64, 96), extrasamples=["unassalpha"])
    tiles = iter([pixels[:128, :128].copy(), None])
    tifffile.imwrite(tmp_path / "sparse.tif", tiles, shape=(128, 256, 3), dtype="uint8", tile=(128, 128))
    for path in tmp_path.iterdir():
        with open_slide(path, 1) as slide:
            read = slide.read(slide.box(1), 1)
            assert np.array_equal(read[:, :128], pixels[:128, :128])
            assert read[:, 128:].min() == 255
            assert np.array_equal(slide.unscanned(8), np.tile(np.arange(32) >= 16, (16, 1)))


def test_an_array_or_a_pil_image_is_a_slide(pixels):
    for image in (pixels, pixels.astype(np.uint16) * 257, Image.fromarray(pixels).convert("RGBA")):
        slide = array_slide(image, 0.5)
        assert np.array_equal(slide.read(slide.box(0.5), 0.5), pixels)
        assert slide.box(1) == Box(0, 0, 350, 250)


@pytest.mark.parametrize(
    ("image", "mpp", "cause"),
    [
        (np.zeros((9, 9, 3)), 1, "float64.*uint8"),
        (np.zeros((3, 9, 9), np.uint8), 1, "move its channels last"),
        (np.zeros((1, 9, 9, 3), np.uint8), 1, "shape"),
        (np.zeros((0, 9, 3), np.uint8), 1, "shape"),
        ([[1]], 1, "not a list"),
        (np.zeros((9, 9, 3), np.uint8), None, "mpp=0.5"),
        (np.zeros((9, 9, 3), np.uint8), 400, "implausible"),
    ],
)
def test_a_bad_array_is_refused_with_its_cause(image, mpp, cause):
    with pytest.raises(GleasonError, match=cause):
        array_slide(image, mpp)


@pytest.mark.parametrize("bits", [8, 10, 12, 14])
def test_samples_that_fill_only_part_of_16_bits_give_the_same_pixels(tmp_path, pixels, bits):
    deep = pixels.astype(np.uint16) << (bits - 8)
    tifffile.imwrite(tmp_path / "s.tif", deep, tile=(64, 64), byteorder=">")
    cv2.imwrite(tmp_path / "s.png", deep[..., ::-1], [cv2.IMWRITE_PNG_COMPRESSION, 0])
    for path in tmp_path.iterdir():
        assert np.array_equal(whole(path), pixels)


def test_a_wide_gamut_copy_reads_as_the_original_and_a_broken_profile_is_ignored(tmp_path, pixels):
    profile = imagecodecs.cms_profile("adobergb")
    wide = imagecodecs.cms_transform(
        pixels, imagecodecs.cms_profile("srgb"), profile, colorspace="rgb", outcolorspace="rgb"
    )
    assert difference(wide, pixels) > 3
    tifffile.imwrite(tmp_path / "s.tif", wide, tile=(256, 256), iccprofile=profile)
    Image.fromarray(wide).save(tmp_path / "s.png", icc_profile=profile, compress_level=0)
    write_dicom(tmp_path / "s.dcm", wide, 1, ExplicitVRLittleEndian, OpticalPathSequence=[dataset(ICCProfile=profile)])
    tifffile.imwrite(tmp_path / "broken.tif", pixels, iccprofile=b"not a profile")
    for path in tmp_path.iterdir():
        assert difference(whole(path), pixels) < 0.5, path.name


@pytest.mark.parametrize(
    "name", ["svs/cmu-1-small-region.svs", "svs/tcga*.svs", "tiff/*jpeg.tiff", "panda/train_images/*"]
)
def test_the_direct_path_equals_openslide(shared, name):
    path = next((shared / "formats").glob(name))
    with open_slide(path, 0.5) as slide, openslide.OpenSlide(path) as reference:
        x, y = slide.width // 2 - 300, slide.height // 2 - 300
        expected = reference.read_region((x, y), 0, (700, 600)).convert("RGB")
        assert np.array_equal(slide.read(Box(x, y, 700, 600), 0.5), expected)


@pytest.mark.parametrize("stored", [0.263, 0.5, 0.97, 1.37])
def test_neighbouring_reads_join_without_a_seam(tmp_path, pixels, stored):
    write_pyramid(tmp_path / "s.tif", pixels, stored)
    with open_slide(tmp_path / "s.tif") as slide:
        box = slide.box(1)
        joined = np.zeros((box.height, box.width, 3), int)
        for piece in box.split(61):
            joined[piece.within()] = slide.read(piece, 1)
        assert np.abs(joined - slide.read(box, 1)).max() <= 4


@pytest.mark.parametrize(("stored", "level", "reduction"), [(0.25, 1, 1), (0.263, 1, 1), (0.5, 0, 2), (0.97, 0, 1)])
def test_the_cheapest_adequate_level_is_read(tmp_path, pixels, stored, level, reduction):
    write_pyramid(tmp_path / "s.tif", pixels[:499, :697], stored)
    with open_slide(tmp_path / "s.tif") as slide:
        assert (slide.level_for(1).index, slide.level_for(1).reduction) == (level, reduction)


@pytest.mark.parametrize(
    ("options", "scale"),
    [
        ({"description": "Aperio Image\n|AppMag = 20|MPP = 0.234", "metadata": None}, (0.234, 0.234)),
        ({"description": "Motic V1.0.0\n|AppMag = 40|MPP = 0.26", "metadata": None}, (0.26, 0.26)),
        ({"resolution": (20_000, 40_000), "resolutionunit": "CENTIMETER"}, (0.5, 0.25)),
        ({"resolution": (50_800, 50_800), "resolutionunit": "INCH"}, (0.5, 0.5)),
        ({"imagej": True, "resolution": (2, 2), "metadata": {"unit": "um"}}, (0.5, 0.5)),
        (
            {"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.25}},
            (0.25, 0.25),
        ),
    ],
)
def test_the_measured_scale_is_found(tmp_path, pixels, options, scale):
    tifffile.imwrite(tmp_path / "s.tif", pixels, **options)
    with open_slide(tmp_path / "s.tif") as slide:
        assert slide.scale == pytest.approx(scale)


def test_pixels_of_a_shape_that_no_scanner_has_need_a_given_scale(tmp_path, pixels):
    measures = dataset(PixelMeasuresSequence=[dataset(PixelSpacing=[0.00314, 0.0003])])
    path = write_dicom(tmp_path / "s.dcm", pixels, 1, ImageType=None, SharedFunctionalGroupsSequence=[measures])
    with pytest.raises(GleasonError, match=r"0.3 by 3.14 µm.*--mpp"):
        open_slide(path)
    assert np.array_equal(whole(path), pixels)


@given(st.from_regex(r"[A-Z]\w*(\.[0-9][0-9A-F]*)*", fullmatch=True), st.sampled_from(["", ".svs", ".OME.tif", ".h5"]))
def test_only_known_suffixes_are_taken_off_a_slides_name(name, suffix):
    names = names_of(Path(name + suffix))
    assert (names[0], names[-1]) == (name + suffix, name)


def test_a_missing_or_implausible_scale_is_never_guessed(tmp_path, pixels):
    with pytest.raises(GleasonError, match=r"does not state its scale.*--mpp.*mpp column"):
        open_slide(save(tmp_path / "s.jpg", pixels))
    for dpi, claimed in ((72, "353"), (96, "265"), (600, "42.3")):
        tifffile.imwrite(tmp_path / "s.tif", pixels, resolution=(dpi, dpi), resolutionunit="INCH")
        with pytest.raises(GleasonError, match=f"claims {claimed} µm/px.*--mpp"):
            open_slide(tmp_path / "s.tif")


@pytest.mark.parametrize("suffix", ["tif", "png", "jpg"])
@pytest.mark.parametrize("share", [0, 0.0001, 0.5])
def test_a_truncated_file_is_an_error(tmp_path, pixels, suffix, share):
    path = tmp_path / f"s.{suffix}"
    write_pyramid(path, pixels, 1) if suffix == "tif" else save(path, pixels)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(GleasonError, match=r"empty|truncated|cannot be read|known format"):
        whole(path)


@pytest.mark.parametrize("ome", [False, True])
@pytest.mark.parametrize("second", [700, 640])
def test_a_tiff_of_several_images_is_refused_but_a_label_and_a_thumbnail_are_no_images(tmp_path, pixels, ome, second):
    def write(*others):
        with tifffile.TiffWriter(tmp_path / "s.tif", ome=ome) as tiff:
            for image in (pixels, *others):
                tiff.write(image, photometric="rgb", metadata={} if ome else None)

    write(pixels[::5, ::5], pixels[:90, :200])
    assert np.array_equal(whole(tmp_path / "s.tif"), pixels)
    write(pixels[:, :second])
    with pytest.raises(GleasonError, match="2 separate images"):
        whole(tmp_path / "s.tif")


def test_formats_that_would_be_misread_are_refused(tmp_path, pixels):
    Image.fromarray(pixels).convert("CMYK").save(tmp_path / "s.tif")
    tifffile.imwrite(tmp_path / "s.vsi", pixels)
    results = grade_cohort(tmp_path, tmp_path / "out", mpp=1, model=ORACLE).values()
    assert [(each.status, "not supported" in each.message) for each in results] == [("failed", True)] * 2
