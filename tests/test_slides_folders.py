"""DICOM, OME-Zarr and CZI, and finding slides among other files."""

import os

import cv2
import numpy as np
import openslide
import pytest
import tifffile
from helpers import ORACLE, grade_painted, save
from pydicom import uid
from slide_files import (
    ENCODERS,
    as_ycbcr,
    dataset,
    difference,
    padded,
    resolution,
    shrunk,
    whole,
    write_dicom,
    write_jpeg_xr_czi,
    write_zarr,
)

from gleason import GleasonError, grade_cohort, open_slide
from gleason.geometry import Box
from gleason.running.inputs import find_inputs
from gleason.slides import find_slides, slide_files, slide_path

RAW = uid.ExplicitVRLittleEndian


@pytest.fixture(scope="module")
def pixels(core_pixels):
    """Three rows of four DICOM frames."""
    return np.ascontiguousarray(core_pixels[100:420, 400:848])


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, uid.JPEG2000Lossless, RAW])
def test_dicom_reads_as_in_openslide(tmp_path, pixels, syntax):
    path = write_dicom(tmp_path / "s.dcm", pixels, 1, syntax)
    with openslide.OpenSlide(path) as reference:
        expected = reference.read_region((0, 0), 0, reference.dimensions).convert("RGB")
    assert np.array_equal(whole(path, given=None), expected)


@pytest.mark.parametrize(
    ("syntax", "is_ycbcr", "changes"),
    [
        (uid.JPEGBaseline8Bit, False, {"PhotometricInterpretation": "YBR_FULL"}),
        (uid.JPEGBaseline8Bit, False, {"fragments": 3}),
        (uid.JPEGLSLossless, False, {}),
        (uid.JPEG2000Lossless, True, {}),
        (RAW, True, {"PhotometricInterpretation": "YBR_FULL"}),
        (RAW, False, {"PlanarConfiguration": 1, "encode": lambda tile: tile.transpose(2, 0, 1).tobytes()}),
    ],
)
def test_other_dicom_encodings_have_the_right_colours(tmp_path, pixels, syntax, is_ycbcr, changes):
    write_dicom(tmp_path / "s.dcm", as_ycbcr(pixels) if is_ycbcr else pixels, 1, syntax, **changes)
    assert difference(whole(tmp_path), pixels) < 3


def test_real_dicom_that_calls_rgb_ybr_full_equals_the_slide_it_was_made_from(shared):
    original = whole(shared / "formats/svs/cmu-1-small-region.svs", 2, None)
    assert difference(whole(shared / "formats/dicom/cmu1-jpeg", 2, None), original) < 0.1


def test_padded_dicom_levels_take_their_factor_from_their_spacing(tmp_path, pixels):
    for factor in (1, 2, 4, 8):
        write_dicom(tmp_path / f"IM{8 - factor}", padded(shrunk(pixels, factor), 128), 0.5 * factor, RAW)
    write_dicom(tmp_path / "label", pixels[::-1], 0.5, RAW, ImageType=["ORIGINAL", "PRIMARY", "LABEL", "NONE"])
    with open_slide(tmp_path / "label") as slide:
        for index, factor in enumerate((1, 2, 4, 8)):
            assert slide.level_for(0.5 * factor).index == index
            assert difference(slide.read(slide.box(0.5 * factor), 0.5 * factor), shrunk(pixels, factor)) == 0


def test_sparse_dicom_frames_lie_where_they_say(tmp_path, pixels):
    def place(row, column):
        position = dataset(
            RowPositionInTotalImagePixelMatrix=128 * row + 1, ColumnPositionInTotalImagePixelMatrix=128 * column + 1
        )
        return dataset(PlanePositionSlideSequence=[position])

    sparse = {
        "DimensionOrganizationType": "TILED_SPARSE",
        "PerFrameFunctionalGroupsSequence": [place(1, 2), place(1, 1)],
    }
    with open_slide(write_dicom(tmp_path / "s.dcm", pixels, 1, RAW, frames=[6, 5], **sparse)) as slide:
        with openslide.OpenSlide(slide.path) as reference:
            origin = tuple(int(reference.properties.get(f"openslide.bounds-{axis}", 0)) for axis in "xy")
        assert slide.source.bounds_origin == origin
        scanned = Box(128, 128, 256, 128)
        assert Box.around(~slide.unscanned(1)) == scanned
        assert np.array_equal(slide.read(scanned, 1), pixels[scanned.within()])


def test_a_dicom_level_in_several_files_is_joined_and_must_be_whole(tmp_path, pixels):
    for first in (0, 4, 8):
        part = {"ConcatenationUID": "1.2.4", "ConcatenationFrameOffsetNumber": first}
        write_dicom(tmp_path / f"{first}.dcm", pixels, 1, RAW, frames=range(first, first + 4), **part)
    assert np.array_equal(whole(tmp_path), pixels)
    (tmp_path / "4.dcm").unlink()
    with pytest.raises(GleasonError, match="lacks some of its frames"):
        whole(tmp_path)


def test_two_scans_in_one_dicom_series_are_refused(tmp_path, pixels):
    for x, image in ((10, pixels), (30, pixels[:200])):
        origin = [dataset(XOffsetInSlideCoordinateSystem=x)]
        write_dicom(tmp_path / f"{x}.dcm", image, 1, RAW, TotalPixelMatrixOriginSequence=origin)
    with pytest.raises(GleasonError, match="2 separate images"):
        open_slide(tmp_path)


@pytest.mark.parametrize("syntax", [uid.JPEGBaseline8Bit, RAW])
@pytest.mark.filterwarnings("ignore:Invalid value for VR")
def test_a_dicom_file_cut_short_anywhere_is_an_error(tmp_path, pixels, syntax):
    data = write_dicom(tmp_path / "s.dcm", pixels, 1, syntax).read_bytes()
    for length in [*range(100, 900, 23), len(data) // 2, len(data) - 20]:
        (tmp_path / "s.dcm").write_bytes(data[:length])
        with pytest.raises(GleasonError, match=r"truncated|cannot be read|known format|no whole-slide image"):
            whole(tmp_path / "s.dcm")


def test_a_corrupt_dicom_frame_is_damage(tmp_path, pixels):
    def encode(tile):
        data = ENCODERS[uid.JPEGBaseline8Bit](tile)
        return data[: len(data) // 2] if np.array_equal(tile, pixels[128:256, :128]) else data

    with open_slide(write_dicom(tmp_path / "s.dcm", pixels, 1, uid.JPEGBaseline8Bit, encode=encode)) as slide:
        slide.read(slide.box(1), 1)
        assert slide.damage(1) == [Box(0, 128, 128, 128)]


def test_the_sharpest_plane_is_read_in_dicom_and_zarr(tmp_path, pixels):
    soft = cv2.GaussianBlur(pixels, (0, 0), 1.5)
    write_dicom(tmp_path / "one-file/s.dcm", [soft, soft, pixels], 1, RAW)
    for depth, plane in enumerate([soft, pixels]):
        origin = [dataset(ZOffsetInSlideCoordinateSystem=depth)]
        write_dicom(tmp_path / f"files/{depth}.dcm", plane, 1, RAW, TotalPixelMatrixOriginSequence=origin)
    write_zarr(tmp_path / "s.zarr", {1: np.stack([soft, soft, pixels]).transpose(3, 0, 1, 2)}, "czyx")
    for path in tmp_path.iterdir():
        assert np.array_equal(whole(path), pixels), path.name


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_is_read_at_its_own_scale(tmp_path, pixels, version):
    levels = {0.5 * factor: shrunk(pixels, factor).transpose(2, 0, 1)[None, ::-1, None] for factor in (1, 4)}
    channels = [{"color": colour} for colour in ("0000FF", "00FF00", "FF0000")]
    with open_slide(write_zarr(tmp_path / "s", levels, "tczyx", version, omero={"channels": channels})) as slide:
        assert (slide.scale, slide.level_for(2).index) == ((0.5, 0.5), 1)
        assert np.array_equal(slide.read(slide.box(0.5), 0.5), pixels)
        assert np.array_equal(slide.read(slide.box(2), 2), shrunk(pixels, 4))


def test_a_zarr_of_several_images_gives_its_scan_and_reports_a_corrupt_chunk(tmp_path, pixels):
    path, planes = tmp_path / "s.zarr", pixels.transpose(2, 0, 1)
    write_zarr(path / "0", {1: planes[:, ::-1]}, "cyx", name="macro image")
    write_zarr(path / "1", {1: planes.astype(">u2") * 257}, "cyx")
    (path / ".zgroup").write_text('{"zarr_format": 2}')
    assert np.array_equal(whole(path), pixels)
    (path / "1/0/0.0.0").write_text("corrupt")
    with open_slide(path) as slide:
        slide.read(slide.box(1), 1)
        assert slide.damage(1)
    write_zarr(path / "2", {1: planes}, "cyx")
    with pytest.raises(GleasonError, match="2 separate images"):
        open_slide(path)


def test_czi_in_jpeg_xr_is_read(tmp_path, pixels):
    pytest.importorskip("pylibCZIrw")
    fields = {(-500, 70): pixels[:, :200], (-200, 70): pixels[:, 300:]}
    with open_slide(write_jpeg_xr_czi(tmp_path / "s.czi", fields, 0.5)) as slide:
        expected = pixels.copy()
        expected[:, 200:300] = 255
        assert slide.scale == pytest.approx((0.5, 0.5))
        assert difference(slide.read(slide.box(0.5), 0.5), expected) < 0.1
        assert slide.unscanned(0.5)[:, 220:280].all()


def test_every_file_of_a_slide_is_known_whichever_is_named(tmp_path, pixels):
    series = tuple(write_dicom(tmp_path / name, pixels[:99], 1, RAW) for name in ("1.2.840.1", "b.DCM"))
    other = write_dicom(tmp_path / "c.dcm", pixels[:99], 1, RAW, series="2")
    assert [slide_files(path) for path in (*series, other)] == [series, series, (other,)]

    store = write_zarr(tmp_path / "s.zarr", {1: pixels[:99]}, "yxc")
    assert set(slide_files(store)) == {path for path in store.rglob("*") if path.is_file()}
    assert slide_path(slide_files(store)) == store

    (tmp_path / "v.vms").write_text("[Virtual Microscope Specimen]\nImageFile=v.jpg\nImageFile(1,0)=v(1,0).jpg\n")
    for name in ("v.jpg", "v(1,0).jpg", "v2.jpg"):
        (tmp_path / name).write_bytes(b"\xff\xd8\xff")
    assert {path.name for path in slide_files(tmp_path / "v.vms")} == {"v.vms", "v.jpg", "v(1,0).jpg"}
    assert [path.name for path in find_slides(tmp_path) if path.suffix == ".jpg"] == ["v2.jpg"]


def test_whatever_may_be_a_slide_is_graded_or_listed_and_nothing_else_is(tmp_path, core_pixels):
    tissue, binary = np.ascontiguousarray(core_pixels[200:712, 600:1112]), bytes(range(256)) * 200
    tifffile.imwrite(tmp_path / "tiff-without-suffix", tissue, **resolution(1))
    write_dicom(tmp_path / "dicom/IM0001", tissue, 1, RAW)
    write_zarr(tmp_path / "s.ome.zarr", {1: tissue.transpose(2, 0, 1)}, "cyx")
    (tmp_path / "orphan").mkdir()
    (tmp_path / "empty.zarr").mkdir()
    unreadable = ["batch.zip", "s.isyntax", "s.newscanner", "s.svs"]
    for name in [*unreadable, "orphan/Slidedat.ini", "orphan/Data0.dat", "Thumbs.db", "._s.svs", "report.pdf"]:
        (tmp_path / name).write_bytes(binary + name.encode())
    (tmp_path / "BMI notes").write_text("BMI of each patient\n" * 5000)
    write_dicom(tmp_path / "dicom/DICOMDIR", tissue[:9, :9], 1, RAW, SOPClassUID=uid.MediaStorageDirectoryStorage)
    if os.name == "posix":
        os.mkfifo(tmp_path / "pipe")
        (tmp_path / "loop").symlink_to(tmp_path)

    found = grade_cohort(tmp_path, tmp_path / "out", model=ORACLE).values()
    results = {os.path.relpath(each.image, tmp_path): each for each in found}
    graded = {name: each.score for name, each in results.items() if each.status == "graded"}
    assert set(graded) == {"tiff-without-suffix", os.path.normpath("dicom/IM0001"), "s.ome.zarr"}
    assert len(set(graded.values())) == 1
    failed = {name: each.message for name, each in results.items() if each.status == "failed"}
    assert set(failed) == set(results) - set(graded) == {*unreadable, "orphan", "empty.zarr"}
    assert not any("unexpected" in message for message in failed.values())


def test_what_usually_lies_beside_slides_is_passed_over(tmp_path):
    (result,) = grade_painted(tmp_path, np.full((40, 40), 4, np.uint8))
    result.save(tmp_path / "saved")
    tile = np.zeros((9, 9, 3), np.uint8)
    for name, sop_class in (("s.seg.dcm", uid.SegmentationStorage), ("s.sr.dcm", uid.Comprehensive3DSRStorage)):
        write_dicom(tmp_path / name, tile, 1, RAW, SOPClassUID=sop_class)
    save(tmp_path / "qupath/data/1/thumbnail.jpg", tile)
    (tmp_path / "qupath/project.qpproj").write_text("{}")
    (tmp_path / "scanner.log").write_text("Scanned\n" * 5000, encoding="utf-16")
    companions = "data.qpdata.bkp cells.geojson.gz pytorch_model.bin s.hdf5 features.sqlite-wal events.out.tfevents.1"
    for name in [*companions.split(), "s.svs.gz"]:
        (tmp_path / name).write_bytes(bytes(range(256)) * 200)
    assert [each.path.name for each in find_inputs([tmp_path], tmp_path / "out")] == ["painted.bmp", "s.svs.gz"]
