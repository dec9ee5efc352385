"""Each way in which a figure could flatter a model, and what a paper needs beside its figures."""

import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ORACLE, PAINTED_MPP, paint, rows_of, save
from labs import Lab
from slide_files import write_dicom

from gleason import GleasonError, evaluate
from gleason.cohort.exchange import export
from gleason.datasets import Entry, read_manifest
from gleason.evaluation import evaluate_columns
from gleason.evaluation.observations import observe
from gleason.evaluation.raters import mask_agreement
from gleason.evaluation.sections import measure_detection


def table(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(rows))
    return path


def warnings_of(out):
    return re.findall(r'<p class="warning">(.*?)</p>', (out / "report.html").read_text())


def test_accepted_labels_are_set_apart_and_a_false_alarm_without_a_score_is_counted(cli, tmp_path):
    lab = Lab(tmp_path)
    for name, value in (("a", 3), ("b", 4), ("c", 5)):
        lab.scan(f"{name}.bmp", value)
    accepted, corrected, doubted = lab.grade({"a.bmp": "p1", "b.bmp": "p2", "c.bmp": "p3"})
    lab.confirm(accepted, None)
    lab.confirm(corrected, "benign")
    lab.confirm(doubted, "benign", atypical_glands="present")
    assert "confirmed as suspicious" in export(lab.out, tmp_path / "reviewed.csv").left_out[0]
    assert [entry.specimen for entry in read_manifest(tmp_path / "reviewed.csv")] == ["biopsy"] * 3

    finished = cli(
        "evaluate", tmp_path / "reviewed.csv", "--predictions", lab.out / "summary.csv", "-o", tmp_path / "e"
    )
    origins, unscored, *_ = warnings_of(tmp_path / "e")
    assert re.match(r"Of 2 labels, 1 are .* accepted, 1 were corrected from it, and 0 were read blind", origins)
    assert re.match(r"1 reviewed images have no score.* 1 are called cancer", unscored)
    assert "By the label's origin accepted corrected" in finished.text
    found = json.loads((tmp_path / "e/metrics.json").read_text())["label_origins"]
    accuracies = {origin: own["detection"]["metrics"]["accuracy"]["value"] for origin, own in found.items()}
    assert accuracies == {"accepted": 1, "corrected": 0}


@pytest.mark.parametrize(("listed", "predicted"), [("lund/001.tif", "oslo/001.tif"), ("001.tif", "/x/oslo/001.tif")])
def test_folders_that_contradict_each_other_never_match(tmp_path, listed, predicted):
    table(tmp_path / listed, "a slide")
    manifest = table(tmp_path / "m.csv", "image,score", f"{listed},3+3", "002.tif,benign")
    predictions = table(tmp_path / "p.csv", "image,score", f"{predicted},3+3", "../scans/002.tif,benign")
    assert list(evaluate(manifest, tmp_path / "out", predictions=predictions).failures) == [str(tmp_path / listed)]


def test_no_figure_depends_on_the_order_of_the_raters_scores(tmp_path):
    scores = np.random.default_rng(0).choice(["benign", "3+3", "3+4", "4+4", "3+5"], (20, 3))
    rows = [f"{number},{','.join(row)}" for number, row in enumerate(scores)]
    predictions = table(tmp_path / "p.csv", "image,a,b,score", *rows)
    one, other = (
        evaluate(table(tmp_path / "m.csv", header, *rows), tmp_path / "out", predictions=predictions)
        for header in ("image,score_1,score_2,c", "image,score_2,score_1,c")
    )
    assert one.sections == other.sections
    kappas = [pair.kappa.value for pair in one.raters[:2]]
    assert (
        one.rater_means[0].kappa.value == other.rater_means[0].kappa.value == pytest.approx(np.mean(kappas), abs=1e-5)
    )
    assert "have no majority" in one.warnings[0]


def test_nor_on_the_order_of_their_masks(tmp_path):
    def stripes(benign):
        return np.repeat(np.uint8([1, 3]), [benign, 100 - benign])[None].repeat(60, axis=0)

    image = save(tmp_path / "s.png", paint(stripes(40)))
    masks = tuple(save(tmp_path / f"{benign}.png", stripes(benign)) for benign in (50, 20))
    one, other = (observe(Entry(image, order, mpp=2), ORACLE) for order in (masks, masks[::-1]))
    assert np.array_equal(one.pixels, other.pixels)
    of_model = [pair.accuracy.value for pair in mask_agreement([(one.entry, one.raters)]) if pair.first == "model"]
    assert of_model == [0.8, 0.9, 0.8, 0.85]  # the majority, each rater, and the mean


def test_columns_of_scores_and_of_sums_are_understood_or_refused(tmp_path):
    def accuracy(*rows):
        found = evaluate_columns(table(tmp_path / "t.csv", "a,b", *rows), tmp_path / "out", "a", "b")
        return found.sections["agreement"].metrics["accuracy"].value

    assert accuracy("3+3,6", "4+4,8", "benign,0", "5+5,10") == accuracy("1,6", "4,8") == accuracy("3+4,2") == 1
    for rows in (["3+4,7"], ["1,6", "2,7"]):
        with pytest.raises(GleasonError, match="ambiguous"):
            accuracy(*rows)
    assert accuracy("6,6", "7,7", "7,8", "0,0") == 0.75


def test_benign_is_one_step_below_a_sum_of_six(tmp_path):
    def kappa(*rows):
        found = evaluate_columns(table(tmp_path / "t.csv", "a,b", *rows), tmp_path / "out", "a", "b")
        return found.sections["agreement"].metrics["kappa"].value

    assert kappa("0,0", "0,0", "6,9", "9,6", "7,7") == kappa("0,0", "0,0", "1,4", "4,1", "2,2") < 0.2
    assert kappa("benign,benign", "0,benign", "6,9", "9,6", "7,7") == kappa("0,0", "0,0", "6,9", "9,6", "7,7")
    with pytest.raises(GleasonError, match="row 6: '5' is not a Gleason sum"):
        kappa("0,0", "6,9", "9,6", "7,7", "5,6")


def test_a_figure_from_one_patient_says_so():
    truth = np.arange(9) < 1
    found = measure_detection(truth, truth, list("abcdefghi"), truth * 0.9).section(20).metrics
    assert str(found["sensitivity"]) == str(found["auc"]) == "1.000 (too few patients)"
    assert str(found["specificity"]) == "1.000 (0.631–1.000)"


def test_measurements_are_compared_where_either_finds_cancer(tmp_path):
    random = np.random.default_rng(0)
    truth = random.uniform(2, 12, 20).round(1)
    predicted = np.append(0, (truth + random.uniform(-1, 2, 20)).round(1)[1:])  # the first is missed
    header, benign = "image,score,tumour_length_mm,pattern_4_percent", [f"b{n},benign,0,0" for n in range(30)]
    manifest = table(tmp_path / "m.csv", header, *benign, *(f"{n},3+4,{mm},20%" for n, mm in enumerate(truth)))
    rows = (f"{n},3+4,{mm},30" if mm else f"{n},benign,," for n, mm in enumerate(predicted))
    found = evaluate(manifest, tmp_path / "out", predictions=table(tmp_path / "p.csv", header, *benign, *rows))
    errors = predicted - truth
    expected = {
        "concordance": 2
        * np.cov(truth, predicted, ddof=0)[0, 1]
        / (truth.var() + predicted.var() + errors.mean() ** 2),
        "bias": errors.mean(),
        "lower_limit": errors.mean() - 1.96 * errors.std(ddof=1),
        "upper_limit": errors.mean() + 1.96 * errors.std(ddof=1),
    }
    lengths = found.sections["tumour_length_mm"].metrics
    assert {name: each.value for name, each in lengths.items()} == pytest.approx(expected, abs=1e-5)
    assert found.sections["pattern_4_percent"].metrics["bias"].value == (19 * 10 - 20) / 20
    assert len(ElementTree.parse(tmp_path / "out/figures/tumour_length_mm-bland-altman.svg").findall("{*}circle")) == 20
    assert rows_of(tmp_path / "out/predictions.csv")[-1]["pattern_4_percent"] == "30.0"


def test_a_difference_that_rests_on_one_benign_patient_has_no_interval(cli, tmp_path):
    truth = ["image,patient,score", *(f"{n}.tif,p{n},{'3+3' if n else 'benign'}" for n in range(20))]
    (tmp_path / "truth.csv").write_text("\n".join(truth))
    for name, of_benign in (("old", 0.7), ("new", 0.1)):
        rows = [f"{n}.tif,{n / 20 if n else of_benign}" for n in range(20)]
        (tmp_path / f"{name}.csv").write_text("\n".join(["image,cancer_probability", *rows]))
    tables = ("--predictions", tmp_path / "old.csv", "--predictions", tmp_path / "new.csv")
    said = cli("evaluate", tmp_path / "truth.csv", *tables, "-o", tmp_path / "check").text.partition(" minus ")[2]
    assert "AUC 0.632 (too few patients)" in said and "Accuracy 0.050 (0.000–0.150)" in said


def test_a_summary_s_pending_slides_and_carried_truth_are_no_predictions(tmp_path):
    def stop(done, total):
        if done:
            raise KeyboardInterrupt

    lab = Lab(tmp_path)
    lab.scan("a.bmp", 1), lab.scan("b.bmp", 3)
    manifest = table(lab.scans / "m.csv", "image,patient,isup_grade,label", "a.bmp,p1,4,4", "b.bmp,p2,1,3")
    with pytest.raises(KeyboardInterrupt):
        lab.grade(manifest, PAINTED_MPP, on_progress=stop)
    assert lab.summary("status") == [("graded",), ("pending",)]
    found = evaluate(manifest, tmp_path / "e", predictions=lab.out / "summary.csv")
    assert list(found.failures) == [str(lab.scans / "b.bmp")]
    assert [(row["call"], row["grade_group"]) for row in rows_of(tmp_path / "e/predictions.csv")] == [
        ("benign", "0"),
        ("", ""),
    ]


def test_a_repeated_row_counts_once_and_two_scores_for_one_image_are_refused(tmp_path):
    predictions = table(tmp_path / "p.csv", "image,score", "a,3+3", "b,3+3")
    manifest = table(tmp_path / "m.csv", "image,score", "a,3+3", "a,3+3", "b,benign")
    assert evaluate(manifest, tmp_path / "e", predictions=predictions).sections["detection"].count == 2
    with pytest.raises(GleasonError, match="listed twice"):
        evaluate(table(manifest, "image,score", "a,3+3", "a,4+4"), tmp_path / "e", predictions=predictions)


def test_a_dicom_series_counts_once_by_whichever_file_it_is_named(tmp_path):
    for name, mpp in (("a/0.dcm", 1), ("a/1.dcm", 2)):
        write_dicom(tmp_path / name, np.full((128 // mpp, 128 // mpp, 3), 200, np.uint8), mpp)
    manifest = table(tmp_path / "m.csv", "image,score", "a/0.dcm,3+3", "a/1.dcm,3+3")
    for rows in (["a/0.dcm,3+3", "a/1.dcm,3+3"], ["a/0.dcm,3+3"], ["a/1.dcm,3+3"]):
        predictions = table(tmp_path / "p.csv", "image,score", *rows)
        assert evaluate(manifest, tmp_path / "e", predictions=predictions).sections["detection"].count == 1
    with pytest.raises(GleasonError, match="listed twice"):
        evaluate(table(manifest, "image,score", "a/0.dcm,3+3", "a,4+4"), tmp_path / "e", predictions=predictions)


def test_a_probability_may_be_given_in_percent(tmp_path):
    predictions = table(tmp_path / "p.csv", "image,cancer_probability", "a,90%", "b,0.1")
    manifest = table(tmp_path / "m.csv", "image,score", "a,3+3", "b,benign")
    figures = evaluate(manifest, tmp_path / "e", predictions=predictions).sections["detection"].metrics
    assert figures["brier_score"].value == pytest.approx(0.01)


def test_one_odd_cell_does_not_turn_a_column_of_sums_into_plain_numbers(tmp_path):
    rows = ["0,0", "6,7", "7,7", "8,9", "9,9"] * 4
    with pytest.raises(GleasonError, match="row 22: '17' is not a Gleason sum"):
        evaluate_columns(table(tmp_path / "t.csv", "a,b", *rows, "17,17"), tmp_path / "out", "a", "b")
