"""Reviews to and from other programs: manifests, QuPath and DICOM."""

import json
import shutil
import subprocess
import sys
import sysconfig

import numpy as np
import pydicom
import pytest
from helpers import ORACLE, PAINTED_MPP, paint, rows_of, save
from labs import draw_array, seeing
from PIL import Image
from slide_files import dataset, write_dicom
from viewing import grade_case

import gleason
from gleason.cohort import Cohort, export_reviews
from gleason.datasets import read_manifest
from gleason.grading.corrections import corrected
from gleason.results import Corrections
from gleason.results.corrections import Outline


def core_mask():
    """A core with a focus of pattern 3, which has a hole, and one of pattern 4."""
    mask = np.zeros((100, 400), np.uint8)
    mask[20:80, 20:380] = np.repeat([3, 1, 4, 1], [150, 60, 50, 100])
    mask[40:60, 70:90] = 1
    return mask


def square(left, right, label):
    """Across the core, between two columns of cells."""
    return Outline(label=label, rings=[[(4 * left, 0), (4 * right, 0), (4 * right, 400), (4 * left, 400)]])


class Graded:
    def __init__(self, folder, *names, **options):
        self.folder, self.out = folder, folder / "out"
        for index, name in enumerate(names):
            if not (folder / name).exists():
                save(folder / name, paint(np.roll(core_mask(), index, axis=0)))
        self.results = list(
            gleason.grade_cohort([folder / n for n in names], self.out, PAINTED_MPP, model=ORACLE, **options)
        )
        self.cohort = Cohort.open(self.out)

    def confirm(self, index=0, **entered):
        self.cohort.save_review(self.results[index], Corrections(confirmed=True, **entered))

    def review(self, index=0):
        return self.cohort.reviews(self.results[index]).latest

    def classes(self, index=0):
        """The reviewed map, over the whole slide."""
        maps = corrected(self.cohort.result(self.results[index]), self.review(index) or Corrections()).maps
        whole = np.zeros((maps.box.bottom + 100, maps.box.right + 400), np.uint8)
        whole[maps.box.within()] = maps.classes
        return whole[:100, :400]

    def table(self, *lines):
        (self.folder / "reviews.csv").write_text("\n".join(lines))
        return self.folder / "reviews.csv"


@pytest.fixture
def graded(tmp_path):
    return Graded(tmp_path, "a.png", "b.png")


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_round_trip_through_qupath_gives_the_same_map(graded, cli, tmp_path):
    graded.confirm(
        outlines=[square(300, 340, "5"), square(20, 40, "benign"), square(150, 190, "excluded")], note="seen"
    )
    before = [graded.classes(0), graded.classes(1)]
    exported = cli("export", graded.out, "-o", tmp_path / "qupath", "--format", "qupath")
    assert "nobody has confirmed: 1." in exported.text

    fresh = Graded(tmp_path / "elsewhere", "a.png", "b.png")
    for cohort in (graded, fresh):
        assert cli("review", tmp_path / "qupath/manifest.csv", "-o", cohort.out, "--confirm").status == 0
        assert np.array_equal([cohort.classes(0), cohort.classes(1)], before)
    assert fresh.review().measured == graded.review().measured
    assert (graded.review().note, fresh.review().measured.score) == ("seen", "3+5")


def test_a_focus_that_was_deleted_in_qupath_is_gone(graded, cli, tmp_path):
    cli("export", graded.out, "-o", tmp_path / "qupath", "--format", "qupath")
    path = tmp_path / "qupath/a.geojson"
    features = json.loads(path.read_text())["features"]
    kept = [each for each in features if each["properties"]["classification"]["name"] != "Gleason 4"]
    frame = {"type": "Polygon", "coordinates": [[(0, 0), (1600, 0), (1600, 400), (0, 400)]]}
    kept.append({"type": "Feature", "geometry": frame, "properties": {"classification": {"name": "Region*"}}})
    path.write_text(json.dumps(kept))

    model = graded.classes()
    cli("review", tmp_path / "qupath/manifest.csv", "-o", graded.out, "--reviewer", "R")
    review = graded.review()
    assert (review.measured.score, review.confirmed, review.reviewer, graded.review(1)) == ("3+3", False, "R", None)
    assert np.array_equal(graded.classes(), np.where(model == 4, 1, model))

    before = files_in(tmp_path / "qupath")
    assert "your own work" in cli("export", graded.out, "-o", tmp_path / "qupath", "--format", "qupath").text
    assert files_in(tmp_path / "qupath") == before


@pytest.mark.parametrize("checksums", ["qupath-maps.json", ".qupath-maps.json"], ids=["0.3", "0.2"])
def test_outlines_that_nobody_changed_do_not_undo_a_later_review(graded, cli, tmp_path, checksums):
    graded.confirm(1, reviewer="First")
    cli("export", graded.out, "-o", tmp_path / "qupath", "--format", "qupath")
    (tmp_path / "qupath/qupath-maps.json").rename(tmp_path / "qupath" / checksums)
    graded.confirm(0, outlines=[square(300, 340, "5")], reviewer="First")
    before = graded.review(0), graded.review(1)
    finished = cli("review", tmp_path / "qupath/manifest.csv", "-o", graded.out, "--confirm", "--reviewer", "Second")
    assert (graded.review(0), graded.review(1)) == before
    assert "not changed: 2." in finished.text


ASAP = """<ASAP_Annotations><Annotations><Annotation Type="{kind}" PartOfGroup="Gleason 5"><Coordinates>
<Coordinate Order="0" X="1200" Y="0"/><Coordinate Order="1" X="1400" Y="0"/>
<Coordinate Order="2" X="1400" Y="400"/><Coordinate Order="3" X="1200" Y="400"/>
</Coordinates></Annotation></Annotations></ASAP_Annotations>"""
IMAGESCOPE = """<Annotations><Annotation Name="G5"><Regions><Region Type="{kind}"><Vertices>
<Vertex X="1200" Y="0"/><Vertex X="1400" Y="0"/><Vertex X="1400" Y="400"/><Vertex X="1200" Y="400"/>
</Vertices></Region></Regions></Annotation></Annotations>"""


@pytest.mark.parametrize(
    ("xml", "area", "line"), [(ASAP, "Polygon", "Measurement"), (IMAGESCOPE, 0, 3)], ids=["A", "I"]
)
def test_foci_that_xml_lacks_are_erased_but_not_exported_as_benign(graded, cli, tmp_path, xml, area, line):
    command = ("review", graded.table("image,mask", "a.png,a.xml"), "-o", graded.out, "--confirm")
    (tmp_path / "a.xml").write_text(xml.format(kind=line))
    assert "only points and lines" in cli(*command).text
    (tmp_path / "a.xml").write_text(xml.format(kind=area))
    cli(*command)
    (entry,) = export_reviews(graded.out, tmp_path / "r.csv")
    assert (str(entry.score), np.unique(Image.open(entry.masks[0])).tolist()) == ("5+5", [5, 255])
    assert graded.review().measured.tissue_mm2 == graded.cohort.rows[0].result.tissue_mm2


def test_a_regrade_changes_no_export_of_a_reading(graded, cli, tmp_path):
    def exports():
        cli("export", graded.out, "-o", tmp_path / "qupath", "--format", "qupath")
        return export_reviews(graded.out, tmp_path / "r.csv"), files_in(tmp_path / "qupath")

    graded.confirm(outlines=[square(300, 340, "5"), square(350, 380, "benign")], rest_is_benign=True)
    before = exports()
    gleason.grade_cohort(tmp_path / "a.png", graded.out, PAINTED_MPP, model=seeing(4), rule="max")
    assert exports() == before
    mask = np.array(Image.open(before[0][0].masks[0]))
    assert (str(before[0][0].score), mask[50, [30, 200, 320, 360]].tolist()) == ("3+5", [3, 1, 5, 1])
    cli("review", graded.table("image,score", "a.png,3+5"), "-o", graded.out, "--confirm")
    assert export_reviews(graded.out, tmp_path / "r.csv") == before[0]


def test_only_what_was_changed_is_confirmed_unless_all_is_asked_for(graded, cli, tmp_path):
    cli("export", graded.out, "-o", tmp_path / "qupath", "--format", "qupath")
    outlines, command = tmp_path / "qupath/a.geojson", ("review", tmp_path / "qupath/manifest.csv", "-o", graded.out)
    outlines.write_text(outlines.read_text().replace("Gleason 4", "Gleason 5"))
    assert "Drafts: 1." in cli(*command).text
    assert "Confirmed reviews: 1." in cli(*command, "--confirm").text
    assert (graded.review(0).confirmed, graded.review(1)) == (True, None)
    cli(*command, "--confirm", "--all")
    assert graded.review(1).confirmed


def test_each_reader_has_a_score_and_a_mask_of_their_own(graded, cli, tmp_path):
    graded.confirm(0, reviewer="Bo", outlines=[square(300, 340, "5")])
    graded.confirm(0, reviewer="Al")
    graded.confirm(1, reviewer="Bo")
    first, second = export_reviews(graded.out, tmp_path / "r.csv")
    columns = ("score", "score_1", "score_2", "reader_1", "reader_2")
    assert [tuple(map(row.get, columns)) for row in rows_of(tmp_path / "r.csv")] == [
        ("3+4", "3+4", "3+5", "Al", "Bo"),
        ("3+4", "", "3+4", "Al", "Bo"),
    ]
    assert [np.array(Image.open(mask))[50, 320] for mask in first.masks] == [255, 5]
    assert read_manifest(tmp_path / "r.csv")[1].masks == second.masks == (None, second.masks[1])


def test_a_suspicious_place_is_framed_for_qupath_and_comes_back_as_no_change(cli, tmp_path):
    grade_case(tmp_path)
    cli("export", tmp_path / "out", "-o", tmp_path / "qupath", "--format", "qupath")
    (frame,) = json.loads((tmp_path / "qupath/ten.geojson").read_text())["features"]
    assert "Suspicious focus" in frame["properties"]["name"]
    finished = cli("review", tmp_path / "qupath/manifest.csv", "-o", tmp_path / "out", "--confirm")
    assert "Confirmed reviews: 0." in finished.text


def test_cancer_that_was_excluded_from_a_benign_slide_is_not_exported_as_benign(graded, tmp_path):
    graded.confirm(outlines=[square(0, 300, "excluded")])
    (entry,) = export_reviews(graded.out, tmp_path / "r.csv")
    assert (str(entry.score), np.array(Image.open(entry.masks[0]))[50, [30, 350]].tolist()) == ("benign", [255, 1])


def test_masks_and_scores_find_their_images_by_content(graded, cli, tmp_path):
    (tmp_path / "a.png").rename(tmp_path / "renamed.png")
    (tmp_path / "b.png").rename(tmp_path / "a.png")
    mask = np.where(graded.classes() == 3, 5, graded.classes()).astype(np.uint8)
    save(tmp_path / "mask.png", mask)
    table = graded.table("image,mask,score", "renamed.png,mask.png,", "a.png,,4+4")
    assert cli("review", table, "-o", graded.out, "--confirm").status == 0
    assert np.array_equal(graded.classes(), mask)
    assert [row["reviewed_score"] for row in rows_of(graded.out / "summary.csv")] == ["5+4", "4+4"]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("unlabelled.png,,3+3", "grade it there first"),
        ("a.png,,3+3", "same image"),
        ("b.png,gone.png,", "there is no file"),
        ("b.png,unlabelled.png,", "leaves 0.74 mm² of the model's cancer unlabelled"),
        ("b.png,aside.png,", "off the tissue"),
        ("b.png,mask.png,benign", "its mask shows cancer"),
    ],
)
def test_one_bad_row_and_no_review_is_saved(graded, cli, tmp_path, row, cause):
    save(tmp_path / "unlabelled.png", np.full((100, 400), 255, np.uint8))
    save(tmp_path / "aside.png", np.pad(np.full((10, 400), 4, np.uint8), ((0, 90), (0, 0))))
    save(tmp_path / "mask.png", core_mask())
    finished = cli("review", graded.table("image,mask,score", "a.png,,4+4", row), "-o", graded.out)
    assert (finished.status, graded.review()) == (2, None)
    assert cause in finished.text


def test_an_exported_mask_calls_benign_only_what_was_endorsed(graded, cli, tmp_path):
    graded.confirm(0, outlines=[square(300, 380, "benign")])
    graded.confirm(1, rest_is_benign=True)
    drawn, endorsed = (np.array(Image.open(entry.masks[0])) for entry in export_reviews(graded.out, tmp_path / "r.csv"))
    assert [drawn[50, column] for column in (30, 200, 250, 350)] == [3, 255, 4, 1]
    assert [endorsed[50, column] for column in (30, 200, 250, 350)] == [3, 1, 4, 1]
    assert [str(entry.score) for entry in read_manifest(tmp_path / "r.csv")] == ["3+4", "3+4"]


def test_an_export_never_changes_what_an_edited_manifest_lists(graded, cli, tmp_path):
    manifest = tmp_path / "export/r.csv"
    graded.confirm()
    cli("export", graded.out, "-o", manifest)
    manifest.write_text(manifest.read_text().replace("3+4", "4+3"))
    before = files_in(manifest.parent)
    graded.confirm(score="5+5")
    assert "your own work" in cli("export", graded.out, "-o", manifest).text
    assert files_in(manifest.parent) == before


def test_an_export_keeps_archived_slides_and_drops_replaced_and_withdrawn_ones(graded, cli, tmp_path):
    graded.confirm(0)
    graded.confirm(1)
    (tmp_path / "a.png").unlink()
    save(tmp_path / "b.png", paint(core_mask()[::-1, ::-1]))
    finished = cli("export", graded.out, "-o", tmp_path / "r.csv")
    assert "Left out: b.png: the file at" in finished.text
    assert [row["image"] for row in rows_of(tmp_path / "r.csv")] == ["a.png"]

    graded.cohort.withdraw(graded.results[0])
    assert "no confirmed review" in cli("export", graded.out, "-o", tmp_path / "r.csv").text
    assert not (tmp_path / "r.csv").exists()


def test_cancer_that_is_outlined_on_a_marker_is_not_dropped(cli, tmp_path):
    draw_array(tmp_path / "array.png", (1, 1, 3, 1))
    (tmp_path / "map.csv").write_text("marker,p2\np3,p4")
    graded = Graded(tmp_path, "array.png", specimen="tma", tma_map=tmp_path / "map.csv")
    mask = np.zeros((112, 112), np.uint8)
    mask[12:100, 12:100], mask[20:40, 20:40], mask[72:92, 20:40] = 1, 4, 3
    save(tmp_path / "mask.png", mask)
    finished = cli("review", graded.table("image,mask", "array.png,mask.png"), "-o", graded.out)
    assert (finished.status, "on a marker" in finished.text) == (2, True)


def test_the_cores_of_a_microarray_go_out_and_come_back(cli, tmp_path):
    rows, columns = np.indices((300, 300)) % 150
    mask = (np.hypot(rows - 75, columns - 75) < 45) * np.uint8([[3, 4], [1, 5]]).repeat(150, 0).repeat(150, 1)
    save(tmp_path / "array.png", paint(mask))
    graded = Graded(tmp_path, "array.png", specimen="tma")
    cli("export", graded.out, "-o", tmp_path / "qupath", "--format", "qupath")
    outlines = tmp_path / "qupath/array.geojson"
    outlines.write_text(outlines.read_text().replace("Gleason 5", "Gleason 3"))
    cli("review", tmp_path / "qupath/manifest.csv", "-o", graded.out, "--confirm", "--all")

    entries = export_reviews(graded.out, tmp_path / "r.csv")
    assert [str(entry.score) for entry in entries] == ["3+3", "4+4", "benign", "3+3"]
    assert gleason.grade(entries[1].image, entries[1].mpp, model=ORACLE).tumour_mm2 == pytest.approx(0.407, rel=0.05)
    assert "whole microarray" in cli("review", graded.table("image,score", "array.png,3+3"), "-o", graded.out).text


def write_dicom_slide(path, mpp=PAINTED_MPP, is_large=False):
    """With the gaps that converters leave in a header. A large one has over 100 million pixels, mostly of glass."""
    pixels = paint(core_mask())
    if is_large:
        pixels = np.pad(pixels, ((0, 10_240 - 400), (0, 10_240 - 1600), (0, 0)), constant_values=255)
    origin = dataset(XOffsetInSlideCoordinateSystem=20)
    measures = dataset(PixelSpacing=[mpp / 1000] * 2, SliceThickness=0, SpacingBetweenSlices=0)
    specimen = dataset(SpecimenIdentifier="s", SpecimenUID="1.2.3.7")
    write_dicom(
        path,
        pixels,
        PAINTED_MPP,
        pydicom.uid.JPEGLSLossless if is_large else pydicom.uid.ExplicitVRLittleEndian,
        Modality="SM",
        SpecificCharacterSet="ISO_IR 100",
        PatientName="Müller^X",
        StudyInstanceUID="1.2.3.5",
        FrameOfReferenceUID="1.2.3.6",
        ContainerIdentifier="c",
        SpecimenDescriptionSequence=[specimen],
        ImageOrientationSlide=[0, -1, 0, -1, 0, 0],
        TotalPixelMatrixOriginSequence=[origin],
        OpticalPathSequence=[dataset(OpticalPathIdentifier="1")],
        SharedFunctionalGroupsSequence=[dataset(PixelMeasuresSequence=[measures])],
    )


@pytest.mark.parametrize("is_large", [False, pytest.param(True, marks=[pytest.mark.slow, pytest.mark.ci])])
def test_dicom_is_valid_and_reads_back_to_the_reviewed_map(cli, tmp_path, is_large):
    highdicom, pixels_per_cell = pytest.importorskip("highdicom"), 1 if is_large else 4
    write_dicom_slide(tmp_path / "scan/a.dcm", is_large=is_large)
    graded = Graded(tmp_path, "scan/a.dcm", "b.png")
    graded.confirm(outlines=[square(300, 340, "5")])
    finished = cli("export", graded.out, "-o", tmp_path / "dicom", "--format", "dicom")
    assert "b.png: it is not a DICOM slide; convert it with wsidicomizer" in finished.text

    segments = highdicom.seg.segread(tmp_path / "dicom/a.seg.dcm")
    labels = [segment.SegmentLabel for segment in segments.SegmentSequence]
    assert labels == ["Other tissue examined", "Gleason 3", "Gleason 4", "Gleason 5"]
    read = np.array([0, 1, 3, 4, 5])[segments.get_total_pixel_matrix(combine_segments=True)]
    expected = graded.classes().repeat(pixels_per_cell, 0).repeat(pixels_per_cell, 1)
    glass = np.subtract(read.shape, expected.shape) * is_large
    assert np.array_equal(read, np.pad(expected, ((0, glass[0]), (0, glass[1]))))
    assert segments.get_volume_geometry().pixel_spacing == pytest.approx([0.008 / pixels_per_cell] * 2)

    report = highdicom.sr.srread(tmp_path / "dicom/a.sr.dcm")
    slide, core, before_review = report.content.get_planar_roi_measurement_groups()
    # What the Slim viewer asks of a report: a specimen, and a finding and a region on the glass in every group.
    (subject,) = report.content.get_subject_contexts()
    assert (subject.subject_class.value, subject.subject_class_specific_context.container_identifier) == ("121027", "c")
    assert len(report.ContentSequence[-1].ContentSequence) == 3
    for group in (slide, core, before_review):
        assert (group.finding_type.meaning, group.roi.frame_of_reference_uid) == ("Tissue", "1.2.3.6")
        corners = np.array([group.roi.value.min(axis=0), group.roi.value.max(axis=0)])
        assert corners == pytest.approx(np.array([[19.36, -3.04, 0], [19.84, -0.16, 0]]), abs=0.01)
    answers = {each.name.meaning: each.value.meaning for each in slide.get_qualitative_evaluations()}
    measured = {each.name.meaning: each.value for each in slide.get_measurements()}
    assert (answers["Gleason score"], answers["Review"]) == ("3+5", "Confirmed by a reviewer")
    assert measured["Area of tumour"] == graded.review().measured.tumour_mm2
    assert (report.StudyInstanceUID, report.PatientName) == ("1.2.3.5", "Müller^X")

    if not (validator := shutil.which("dciodvfy", path=sysconfig.get_path("scripts"))):
        pytest.skip("needs dciodvfy, of dicom3tools")
    for path in (tmp_path / "dicom").glob("*.dcm"):
        said = subprocess.run([validator, path], capture_output=True, text=True).stderr.splitlines()
        assert {"Segmentation", "Comprehensive3DSR"} & set(said)
        assert [line for line in said if "Error" in line] == []


@pytest.mark.slow
@pytest.mark.ci
def test_a_segmentation_off_the_slides_levels_has_a_whole_multiple_of_its_spacing(cli, tmp_path):
    highdicom = pytest.importorskip("highdicom")
    write_dicom_slide(tmp_path / "a.dcm", mpp=2.2, is_large=True)
    gleason.grade_cohort([tmp_path / "a.dcm"], tmp_path / "out", model=ORACLE)
    assert cli("export", tmp_path / "out", "-o", tmp_path / "dicom", "--format", "dicom").status == 0
    segments = highdicom.seg.segread(tmp_path / "dicom/a.seg.dcm")
    assert segments.get_volume_geometry().pixel_spacing == pytest.approx([3 * 0.0022] * 2)
    rows, columns = np.nonzero(segments.get_total_pixel_matrix(combine_segments=True))
    assert (3 * rows.max(), 3 * columns.max()) == pytest.approx((4 * 80, 4 * 380), abs=6)


def test_a_missing_extra_names_its_install_command(graded, cli, tmp_path, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("gleason.cohort.exchange.dicom")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "highdicom", None)
    assert 'pip install "highdicom>=' in cli("export", graded.out, "-o", tmp_path / "d", "--format", "dicom").text


def test_dicom_has_a_segment_and_measurements_for_cribriform_glands(cli, tmp_path):
    highdicom = pytest.importorskip("highdicom")
    write_dicom_slide(tmp_path / "scan/a.dcm")
    graded = Graded(tmp_path, "scan/a.dcm")
    graded.confirm(outlines=[square(230, 255, "cribriform"), square(300, 340, "intraductal")])
    cli("export", graded.out, "-o", tmp_path / "dicom", "--format", "dicom")

    *_, cribriform, intraductal = highdicom.seg.segread(tmp_path / "dicom/a.seg.dcm").SegmentSequence
    assert (cribriform.SegmentLabel, intraductal.SegmentLabel) == ("Cribriform", "Intraductal")
    assert cribriform.SegmentedPropertyTypeCodeSequence[0].CodeMeaning == "Gleason Pattern 4"
    slide, *_ = highdicom.sr.srread(tmp_path / "dicom/a.sr.dcm").content.get_planar_roi_measurement_groups()
    measured = {each.name.value: each.value for each in slide.get_measurements()}
    assert (measured["cribriform-area"], measured["cribriform-share"]) == pytest.approx((0.096, 50))
