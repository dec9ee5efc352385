"""Cribriform glands and intraductal carcinoma: outlined, carried to other programs and back, and reported."""

import json
from dataclasses import replace

import numpy as np
import pytest
from helpers import PAINTED_MPP, paint, save
from labs import MODEL, Lab
from PIL import Image

from gleason.cohort import Cohort, save_review
from gleason.cohort.exchange import export
from gleason.cohort.exchange_reviews import import_reviews
from gleason.datasets import read_manifest
from gleason.errors import TableError, UsageError
from gleason.grading.corrections import corrected, without_the_model
from gleason.models.pixel_model import Prediction
from gleason.results import Corrections
from gleason.results.corrections import Outline

COLUMN_MM2 = 60 * 0.008**2
FIGURES = ("cribriform_mm2", "cribriform_percent", "cribriform_diameter_mm")


def band(label, left, right):
    """Across the core, between two columns of cells."""
    return Outline(label=label, rings=[[(4 * left, 0), (4 * right, 0), (4 * right, 400), (4 * left, 400)]])


def _takes_5_for_cribriform(pixels):
    shades, novelty = MODEL.predict(pixels)[:2]
    return Prediction(np.concatenate([shades[..., :3], 0 * shades[..., :1], shades[..., 3:]], axis=3), novelty)


CALLER = replace(MODEL, predict=_takes_5_for_cribriform, graph_checksum="caller").changed(calls_cribriform=True)


class Core(Lab):
    """One patient's cores, with pattern 3 in columns 20 to 170, and `higher` in columns 230 to 330."""

    def __init__(self, top, higher=(4, 4), model=MODEL, slides=1):
        super().__init__(top)
        mask = np.zeros((100, 400), np.uint8)
        mask[20:80, 20:380] = np.repeat([3, 1, *higher, 1], [150, 60, 60, 40, 50])
        for index in range(slides):
            save(self.scans / f"{index}.png", paint(np.roll(mask, index, axis=0)))
        self.grade({f"{index}.png": "p" for index in range(slides)}, model=model)
        self.folders = [row.folder for row in Cohort.open(self.out).rows]

    def sign(self, *outlines, slide=0, **entries):
        return save_review(self.out, self.folders[slide], Corrections(confirmed=True, outlines=outlines, **entries))

    def reviewed(self, *names):
        return self.summary(*(f"reviewed_{name}" for name in names))[0]

    def take(self, columns, cells, outlines=(), **options):
        """As a review from a manifest, with these outlines from QuPath."""
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": band("4", left, right).rings},
                "properties": {"classification": {"name": name}},
            }
            for name, left, right in outlines
        ]
        (self.top / "a.geojson").write_text(json.dumps(features))
        mask = "a.geojson" if outlines else ""
        (self.top / "reviews.csv").write_text(f"image,mask,{columns}\nscans/0.png,{mask},{cells}")
        return import_reviews(self.top / "reviews.csv", self.out, **options)


def test_an_outline_counts_as_pattern_4_and_is_measured_for_the_slide_and_its_case(tmp_path):
    core = Core(tmp_path, slides=2)
    assert core.summary(*FIGURES) == [("", "", "")] * 2  # this model does not look for them

    core.sign(band("cribriform", 20, 100), band("cribriform", 230, 250))
    expected = [100 * COLUMN_MM2, 100 * 100 / 180, np.hypot(80, 60) * 0.008]
    assert list(map(float, core.reviewed(*FIGURES))) == pytest.approx(expected, rel=0.001)
    assert core.summary("reviewed_score", "cribriform")[0] == ("4+3", "true")
    assert "0.38 mm², 56% of pattern 4, 0.80 mm across" in (core.out / core.folders[0] / "report.html").read_text()
    answer, area, share, message = core.cases("cribriform", *FIGURES[:2], "message")["p"]
    assert (answer, area, share) == ("present", *core.reviewed("cribriform_mm2"), "")
    assert "Cribriform glands were not measured in 1.png" in message

    core.sign(slide=1, cribriform="absent")
    assert core.cases(*FIGURES)["p"] == (area, "35.7", "0.8")
    assert "Cribriform area: 0.38 mm², 36% of pattern 4" in next(core.out.glob("cases/*.txt")).read_text()


def test_the_answer_goes_with_its_outline_and_a_tick_alone_measures_nothing(tmp_path):
    core = Core(tmp_path)
    outlined = core.sign(band("cribriform", 230, 250))
    core.sign(*outlined.outlines, band("4", 200, 300), cribriform=outlined.cribriform)
    assert core.summary("cribriform", "reviewed_cribriform_mm2") == [("", "")]
    for tick, expected in (("present", ("true", "")), ("absent", ("false", "0"))):
        core.sign(cribriform=tick)
        assert core.summary("cribriform", "reviewed_cribriform_mm2") == [expected]


def test_a_typed_score_keeps_the_area_of_an_outline(tmp_path):
    core = Core(tmp_path)
    core.sign(band("cribriform", 230, 280), score="4+5")
    assert core.reviewed("score", *FIGURES[:2]) == ("4+5", "0.192", "")


@pytest.mark.parametrize(
    ("label", "entries"),
    [
        ("cribriform", {"cribriform": "absent"}),
        ("cribriform", {"score": "3+3"}),
        ("cribriform", {"score": "benign"}),
        ("intraductal", {"intraductal": "absent"}),
    ],
)
def test_a_review_that_denies_its_own_outline_is_not_confirmed(tmp_path, label, entries):
    core = Core(tmp_path)
    with pytest.raises(UsageError, match="outlined"):
        core.sign(band(label, 230, 250), **entries)
    (column, cell), *_ = entries.items()
    with pytest.raises(UsageError, match=r"outlined|mask shows cancer"):
        core.take(column, cell, [(label, 230, 250)])
    assert core.summary("review") == [("",)]


def test_intraductal_carcinoma_is_graded_only_if_the_reviewer_says_so(tmp_path):
    core, outline = Core(tmp_path), band("intraductal", 230, 330)
    for tick, score, columns in (("not assessed", "3+3", 150), ("present", "3+4", 250)):
        measured = core.sign(outline, intraductal_in_grade=tick).measured
        assert (measured.score, measured.cribriform_mm2) == (score, None)
        assert (measured.tumour_mm2, measured.intraductal_mm2) == pytest.approx((columns * COLUMN_MM2, 0.384), 0.001)
        expected = ("present", "present" if tick == "present" else "absent")
        assert core.cases("intraductal", "intraductal_in_grade")["p"] == expected
    assert core.sign(band("benign", 20, 170), outline, rest_is_benign=True).measured.call == "suspicious"


@pytest.mark.parametrize("format", ["qupath", "manifest"])
def test_both_kinds_of_outline_come_back_from_an_export(tmp_path, format):
    core, other = Core(tmp_path), Core(tmp_path / "other")
    outlines = band("cribriform", 230, 330), band("cribriform", 40, 60), band("intraductal", 180, 200)
    signed = core.sign(*outlines, rest_is_benign=True).measured
    target = tmp_path / ("qupath" if format == "qupath" else "manifest.csv")
    export(core.out, target, format=format)
    if format == "manifest":
        (entry,) = read_manifest(target)
        assert (entry.cribriform, entry.intraductal, entry.intraductal_in_grade) == (True, True, False)
        assert np.array(Image.open(entry.masks[0]))[50, [30, 50, 175, 190]].tolist() == [3, 41, 1, 42]
    else:
        (target / "qupath-maps.json").unlink()  # as if they had been drawn there
    (row,) = import_reviews(target / "manifest.csv" if format == "qupath" else target, other.out).rows
    assert row.draft.measured.model_dump(exclude={"cores"}) == signed.model_dump(exclude={"cores"})


@pytest.mark.parametrize("name", ["Cribriform", "G4C", "Gleason 4: Cribriform", "cribriform pattern 4"])
def test_an_outline_from_qupath_keeps_its_class_over_the_smaller_foci_of_pattern_4(tmp_path, name):
    core = Core(tmp_path)
    core.take("patient", "p", [("Gleason 3", 20, 170), (name, 220, 300), ("Gleason 4", 230, 260), ("5", 280, 290)])
    assert float(*core.reviewed("cribriform_mm2")) == pytest.approx(70 * COLUMN_MM2)


@pytest.mark.parametrize("heading", ["cribriform", "Cribriform pattern", "G4C"])
def test_the_column_is_read_as_labs_write_it(tmp_path, heading):
    def read(*cells):
        (tmp_path / "m.csv").write_text("\n".join([f"image,{heading}", *(f"{n}.png,{c}" for n, c in enumerate(cells))]))
        return {entry.cribriform for entry in read_manifest(tmp_path / "m.csv", must_exist=False)}

    assert read("yes", "Y", "TRUE", "1", "1.0", "Present", "pos", "+", "focal") == {True}
    assert read("no", "N", "false", "0", "Absent", "Not identified", "neg", "none") == {False}
    assert read("", "NA", "-", "not assessed", "Cannot be determined") == {None}
    with pytest.raises(TableError, match="row 2: the cribriform is 'maybe'"):
        read("maybe")


def test_the_column_alone_is_a_review(tmp_path):
    core = Core(tmp_path)
    core.take("Cribriform", "Present", confirm=True)
    assert core.summary("review", "cribriform", "reviewed_score") == [("confirmed", "true", "3+4")]


def test_a_models_call_is_reported_and_a_reviewer_can_overrule_it(tmp_path):
    core = Core(tmp_path, higher=(4, 5), model=CALLER)
    result = Cohort.open(core.out).whole_row(core.folders[0]).result
    assert (result.score, result.percent["4"], result.percent["5"]) == ("3+4", pytest.approx(40, abs=1), 0)
    assert (result.cribriform_mm2, result.cribriform_percent) == pytest.approx((40 * COLUMN_MM2, 40), rel=0.03)
    assert core.summary("cribriform", "cribriform_mm2") == [("", str(result.cribriform_mm2))]
    assert '"name":"Cribriform"' in next(core.out.glob("*/*.geojson")).read_text()

    def area(*outlines, **entries):
        return corrected(result, Corrections(outlines=outlines, **entries)).cribriform_mm2

    assert area() == result.cribriform_mm2
    assert area(band("4", 310, 400)) == pytest.approx(result.cribriform_mm2 / 2, rel=0.05)
    assert area(cribriform="absent") == area(score="3+3") == area(band("excluded", 280, 400)) == 0


def test_a_blind_reader_gets_nothing_of_a_models_call_and_a_reading_outlasts_a_new_model(tmp_path):
    core = Core(tmp_path, higher=(4, 5), model=CALLER)
    clean = without_the_model(Cohort.open(core.out).whole_row(core.folders[0]).result)
    assert (clean.cribriform_mm2, clean.maps.subtype_outlines) == (None, [])
    blind = core.sign(band("4", 200, 400), reviewer="A", blind=True)
    assert (blind.measured.cribriform_mm2, blind.assessed.cribriform) == (None, "not assessed")

    signed = str(core.sign(reviewer="B").measured.cribriform_mm2)
    core.grade(mpp=PAINTED_MPP, model=MODEL)
    assert core.summary("cribriform_mm2", "reviewed_cribriform_mm2", "cribriform") == [("", signed, "true")]
    export(core.out, tmp_path / "qupath", format="qupath")
    assert '"name":"Cribriform"' in (tmp_path / "qupath/0.geojson").read_text()
