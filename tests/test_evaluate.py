import json
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from helpers import ORACLE, paint, rows_of, save, write_dataset
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn import metrics as reference

from gleason import GleasonError, evaluate
from gleason.datasets import Entry
from gleason.evaluation import evaluate_columns
from gleason.evaluation.intervals import bootstrap
from gleason.evaluation.observations import observe
from gleason.evaluation.raters import rater_agreement
from gleason.evaluation.sections import measure_detection, measure_patches, measure_pixels
from gleason.evaluation.summary import summarise
from gleason.labels import CLASS_SETS
from gleason.models import PixelModel

PATTERNS = CLASS_SETS["patterns"]


def values(section):
    return {name: estimate.value for name, estimate in section.metrics.items()}


@pytest.mark.parametrize(
    ("table", "columns", "expected"),
    [
        ("panda_out_of_fold.csv", ("isup_grade", "preds"), {"kappa": 0.8760, "accuracy": 0.6518}),
        ("ZT80_patch_grades.csv", ("grade_1", "grade_2"), {"kappa": 0.6707}),
    ],
)
def test_published_values_are_reproduced(cli, shared, tmp_path, table, columns, expected):
    assert cli("evaluate", shared / "data/tables" / table, "--columns", *columns, "-o", tmp_path).status == 0
    found = json.loads((tmp_path / "metrics.json").read_text())["sections"]["agreement"]["metrics"]
    for name, value in expected.items():
        assert found[name]["low"] < round(found[name]["value"], 4) == value < found[name]["high"]


def test_the_classification_papers_pooled_confusion_matrices(tmp_path):
    pooled = [[11202, 330, 274], [106, 4218, 379], [111, 441, 6840]]
    rows = (f"{truth},{called}\n" * pooled[truth][called] for truth, called in np.ndindex(3, 3))
    (tmp_path / "t.csv").write_text("truth,called\n" + "".join(rows))
    found = values(evaluate_columns(tmp_path / "t.csv", tmp_path, "truth", "called").sections["agreement"])
    assert [round(found[name], 3) for name in ("accuracy", "tpr_0", "tpr_1", "tpr_2", "kappa")] == [
        0.931,
        0.949,
        0.897,
        0.925,
        0.924,
    ]


@settings(max_examples=15)
@given(st.integers(0, 999))
def test_metrics_equal_scikit_learns(seed):
    random = np.random.default_rng(seed)
    truth = np.append(range(4), random.integers(4, size=40))
    probabilities = random.multinomial(8, [0.25] * 4, 44) / 8  # with many ties
    predicted = probabilities.argmax(axis=1)
    found = values(measure_patches(truth, probabilities, ["p"] * 44, PATTERNS).section(0))
    expected = {
        "kappa": reference.cohen_kappa_score(truth, predicted, weights="quadratic"),
        "auc": reference.roc_auc_score(truth, probabilities, multi_class="ovr"),
        "cancer_auc": reference.roc_auc_score(truth > 0, 1 - probabilities[:, 0]),
        "f1_4": reference.f1_score(truth == 2, predicted == 2),
        "ppv_benign": reference.precision_score(truth == 0, predicted == 0),
    }
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)


def test_missed_cancer_of_unknown_pattern_counts_against_accuracy():
    confusion = np.zeros((1, 5, 4), int)
    confusion[0, 0, 0], confusion[0, 4] = 60, (30, 6, 4, 0)
    found = values(measure_pixels(confusion, ["p"], PATTERNS).section(0))
    assert (found["accuracy"], found["dice_cancer"], found["cancer_found"], found["kappa"]) == (0.7, 0.4, 0.25, None)


def test_intervals_resample_patients_and_not_images():
    right = np.repeat([1, 0, 1, 0, 1], 100)

    def width(patients):
        estimate = bootstrap(lambda weights: {"share": weights @ right / weights.sum(axis=1)}, patients, 300)["share"]
        return estimate.high - estimate.low

    assert width(np.repeat(list("abcde"), 100)) > 5 * width(list(map(str, range(500))))


def test_pixel_metrics_and_rater_agreement_on_known_overlaps(tmp_path):
    def stripes(values, widths):
        return np.repeat(np.uint8(values), widths)[None].repeat(100, axis=0)

    image = save(tmp_path / "s.png", paint(stripes([1, 3], [40, 60])))
    truth = save(tmp_path / "truth.png", stripes([1, 3, 2, 255], [50, 30, 10, 10]))
    observation = observe(Entry(image, (truth,), mpp=2), ORACLE)
    found = values(summarise([observation], PATTERNS, 0)["pixels"])
    expected = {"iou_benign": 0.8, "iou_3": 0.75, "mean_iou": 0.775, "dice_3": 6 / 7, "iou_cancer": 0.8, "iou_5": None}
    assert {name: found[name] for name in expected} == pytest.approx(expected, abs=1e-5)

    other = save(tmp_path / "other.png", stripes([1, 3], [30, 70]))
    pairs = {
        (p.first, p.second): p.accuracy.value
        for p in rater_agreement([Entry(image, (truth, None, other), mpp=2)], PATTERNS)
    }
    assert (pairs["rater 1", "rater 3"], pairs["rater 3", "majority"]) == (0.75, 1)
    as_in_the_paper = rater_agreement([Entry(image, (truth, other), mpp=2, ties_to_first_rater=True)], PATTERNS)
    assert [pair.accuracy.value for pair in as_in_the_paper if pair.second == "majority"] == [1, 0.777778]


def test_a_labelled_image_is_predicted_however_poor_it_is(tmp_path):
    save(tmp_path / "grey.png", np.random.default_rng(0).integers(100, 200, (160, 160), np.uint8))
    (tmp_path / "m.csv").write_text("image,label,mpp\ngrey.png,4,1\n")
    assert evaluate(tmp_path / "m.csv", tmp_path / "out").sections["patches"].count == 1


def test_somebody_elses_predictions_need_no_images(tmp_path):
    (tmp_path / "truth.csv").write_text("image,score\nx/a.svs,3+4\nx/b.svs,benign\nx/c.svs,4+4\nx/d.svs,3+3\n")
    (tmp_path / "theirs.csv").write_text("Image;Grade group\nc;4\na.svs;3\nb;0\n")
    found = evaluate(tmp_path / "truth.csv", tmp_path / "out", predictions=tmp_path / "theirs.csv")
    assert values(found.sections["grade_groups"])["accuracy"] == pytest.approx(2 / 3)
    assert values(found.sections["detection"])["accuracy"] == 1
    assert list(found.failures) == [str(tmp_path / "x/d.svs")]


def test_ids_with_dots_match_their_own_prediction_or_none(tmp_path):
    truth = "image,score\nX-DX1.0A1B,4+4\nY.2.ome.tif,3+3\nB9.2,3+3\nZ.svs,3+3\n"
    (tmp_path / "truth.csv").write_text(truth)
    (tmp_path / "theirs.csv").write_text("image,score\nX-DX1.0A1B.svs,4+4\nY.2,3+3\nB9,benign\nZ.tif,benign\n")
    found = evaluate(tmp_path / "truth.csv", tmp_path / "out", predictions=tmp_path / "theirs.csv")
    assert values(found.sections["grade_groups"])["accuracy"] == 1
    assert sorted(found.failures) == [str(tmp_path / "B9.2"), str(tmp_path / "Z.svs")]


def test_training_data_is_recognised_under_another_name(shared, tmp_path):
    (tmp_path / "renamed.jpg").write_bytes((shared / "data/zurich/3/01.jpg").read_bytes())
    (tmp_path / "m.csv").write_text("image,label,mpp\nrenamed.jpg,3,0.23\n")
    found = evaluate(tmp_path / "m.csv", tmp_path / "out")
    assert found.images_in_training == 1
    assert "training data" in (tmp_path / "out/report.html").read_text()


@pytest.mark.parametrize(("hits", "trials"), [(7, 7), (0, 7), (6, 7), (1, 1), (431, 500)])
def test_a_share_of_patients_has_the_exact_binomial_interval(hits, trials):
    measured = measure_detection(np.ones(trials, bool), np.arange(trials) < hits, [f"p{n}" for n in range(trials)])
    found = measured.section(20).metrics["sensitivity"]
    assert (found.low, found.high) == pytest.approx(binomtest(hits, trials).proportion_ci(), abs=1e-4)
    assert (found.counts, found.exact) == ((hits, trials), True)


def test_many_right_slides_of_few_patients_are_no_surer_than_those_patients():
    truth = np.repeat([True, False], 70)
    found = measure_detection(truth, truth, [f"p{n // 10}" for n in range(140)], truth * 0.8).section(20).metrics
    assert str(found["sensitivity"]) == str(found["auc"]) == "1.000 (0.590–1.000)"


def table(path, *rows):
    path.parent.mkdir(exist_ok=True)
    path.write_text("\n".join(rows))
    return path


def page_text(out):
    return " ".join(re.sub(r"<[^>]+>", " ", (out / "report.html").read_text()).split())


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """Five scored images with masks, two labelled ones and one without truth, evaluated in worker processes."""
    folder = tmp_path_factory.mktemp("cohort")
    manifest = write_dataset(folder, patients=5)
    others = (
        "image,mask,score,patient,site,mpp,label\n3.png,,,p3,lab-1,1,3\n1.png,,,p1,lab-1,1,cancer\n2.png,,,p2,,1,\n"
    )
    manifest.write_text(others + manifest.read_text().split("\n", 1)[1])
    return manifest, evaluate(manifest, folder / "out", cores=1)


def test_only_errors_are_pictured_among_the_worst_cases(cohort):
    before, _, worst = page_text(cohort[0].parent / "out").partition("The worst cases")
    assert ", called " in before.partition("Some in the right Grade Group")[2]
    assert "No answer is wrong" in worst and ", called " not in worst


def test_a_model_is_judged_on_masks_labels_and_scores_by_site(cohort):
    manifest, found = cohort
    counts = {name: section.count for name, section in found.sections.items()}
    assert counts == {"pixels": 5, "patches": 2, "detection": 5, "grade_groups": 5}
    assert (found.sites["lab-0"]["pixels"].count, found.warnings) == (3, [])
    text = page_text(manifest.parent / "out")
    for words in (
        "manifest.csv",
        found.model_checksum[:16],
        "ISUP",
        found.date.isoformat(),
        "Pattern 3",
        "Grade Group 3",
        "Bulten et al.",
    ):
        assert words in text


def test_predictions_have_a_row_for_every_image_and_read_back_to_the_same_figures(cohort, tmp_path):
    manifest, found = cohort
    rows = rows_of(manifest.parent / "out/predictions.csv")
    assert [row["image"] for row in rows] == [f"{number}.png" for number in (3, 1, 2, 0, 1, 2, 3, 4)]
    assert all(row["call"] and row["cancer_probability"] for row in rows)
    assert sum(float(rows[0][f"p_{name}"]) for name in PATTERNS.names) == pytest.approx(1, abs=1e-4)
    again = evaluate(manifest, tmp_path, predictions=manifest.parent / "out/predictions.csv")
    for name in ("patches", "detection", "grade_groups"):
        assert values(again.sections[name]) == pytest.approx(values(found.sections[name]), abs=1e-5)


@pytest.fixture
def graded(monkeypatch):
    """The names of the images that are graded: here, and by a model that is never wrong about painted ones."""
    names = []

    class Watched(PixelModel):
        def examine(self, slide, *arguments):
            names.append(slide.path.name)
            return super().examine(slide, *arguments)

    monkeypatch.setattr("gleason.evaluation.run.model_for_run", lambda *bundle: Watched(**vars(ORACLE)))
    return names


def painted(folder, *patterns):
    for number, pattern in enumerate(patterns):
        mask = np.repeat(np.uint8([1, pattern]), 30)[None].repeat(60, axis=0)
        save(folder / f"{number}.png", paint(mask))
        save(folder / f"{number}-mask.png", mask)


def test_an_interrupted_run_resumes_and_a_changed_mask_is_read_again(tmp_path, graded):
    painted(tmp_path, 3, 4, 5)
    manifest = table(tmp_path / "m.csv", "image,mask,mpp", *(f"{n}.png,{n}-mask.png,2" for n in range(3)))

    def interrupt(done, total):
        if done == 2:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        evaluate(manifest, tmp_path / "out", on_image=interrupt)
    assert evaluate(manifest, tmp_path / "out").sections["pixels"].metrics["accuracy"].value == 1
    assert graded == ["0.png", "1.png", "2.png"]
    save(tmp_path / "1-mask.png", np.ones((60, 60), np.uint8))
    assert evaluate(manifest, tmp_path / "out").sections["pixels"].metrics["accuracy"].value == pytest.approx(5 / 6)
    assert graded[3:] == ["1.png"]
    assert "1.png: truly benign, called 4+4 (Grade Group 4)" in page_text(tmp_path / "out")


def test_a_mask_that_contradicts_its_score_is_reported_and_only_the_score_counts(cli, tmp_path, graded):
    painted(tmp_path, 4, 4)
    save(tmp_path / "1-mask.png", np.repeat(np.uint8([0, 1]), 30)[None].repeat(60, axis=0))
    manifest = table(tmp_path / "m.csv", "image,mask,score,mpp", *(f"{n}.png,{n}-mask.png,4+4,2" for n in range(2)))
    finished = cli("evaluate", manifest, "-o", tmp_path / "out")
    assert (finished.status, "1.png: its mask contradicts its row" in finished.text) == (0, True)
    sections = json.loads((tmp_path / "out/metrics.json").read_text())["sections"]
    assert (sections["pixels"]["count"], sections["grade_groups"]["count"]) == (1, 2)
    assert sections["pixels"]["metrics"]["accuracy"]["value"] == 1


def test_masks_that_show_no_benign_tissue_are_said_to_hide_false_alarms(tmp_path, graded):
    painted(tmp_path, 4)
    save(tmp_path / "0-mask.png", np.repeat(np.uint8([0, 4]), 30)[None].repeat(60, axis=0))
    found = evaluate(table(tmp_path / "m.csv", "image,mask,mpp", "0.png,0-mask.png,2"), tmp_path / "out")
    assert any("false alarms do not count" in warning for warning in found.warnings)


def test_our_own_summary_gives_the_figures_that_evaluating_does(cli, cohort, tmp_path):
    manifest, found = cohort
    assert cli("grade", manifest, "-o", tmp_path / "graded", "--cores", 1).status == 0
    again = evaluate(manifest, tmp_path / "out", predictions=tmp_path / "graded/summary.csv")
    assert again.sections["grade_groups"] == found.sections["grade_groups"]
    assert values(again.sections["detection"]) == pytest.approx(values(found.sections["detection"]), abs=2e-3)
    assert again.sections["detection"].metrics["auc"].value is not None


def test_rows_are_matched_by_as_much_of_their_path_as_agrees(tmp_path):
    truth = table(tmp_path / "truth.csv", "image,score", "a/s.svs,3+3", "b/s.svs,4+4", "a/t.svs,benign")
    rows = ("/old/b/s.svs,4", "a/s,1", "c/s.svs,5", "c/t.svs,5", "a/t.svs,0")
    found = evaluate(truth, tmp_path / "out", predictions=table(tmp_path / "p.csv", "image_id,isup_grade", *rows))
    assert found.sections["grade_groups"].metrics["accuracy"].counts == (3, 3)
    for bad, cause in ((["s.svs,1"], "could be several"), (["t,1", "t,2"], "predicted twice")):
        with pytest.raises(GleasonError, match=cause):
            evaluate(truth, tmp_path / "out", predictions=table(tmp_path / "p.csv", "image,grade_group", *bad))


def test_predictors_are_compared_in_pairs_on_the_images_that_both_answered(cli, tmp_path):
    truth = np.arange(61) % 6
    first = np.where(np.arange(61) < 30, truth, 5 - truth)  # wrong on half
    second = np.where(np.arange(61) < 36, truth, 5 - truth)  # right on those, and on 6 more
    scores = ("benign", "3+3", "3+4", "4+3", "4+4", "5+5")
    manifest = table(tmp_path / "m.csv", "image,score,patient", *(f"{n},{scores[g]},p{n}" for n, g in enumerate(truth)))
    options = []
    for name, groups in (("a", first), ("b", second[:60])):
        rows = (f"{n},{group},{0.1 + 0.15 * group}" for n, group in enumerate(groups))
        options += ["--predictions", table(tmp_path / name / "p.csv", "image,grade_group,cancer_probability", *rows)]
    assert "b/p.csv minus a/p.csv" in cli("evaluate", manifest, *options, "-o", tmp_path / "out").text
    found = json.loads((tmp_path / "out/metrics.json").read_text())
    (difference,) = (each for each in found["differences"] if each["section"] == "grade_groups")
    gain = difference["metrics"]["accuracy"]
    assert (difference["count"], gain["value"]) == (60, 0.1)
    assert 0 < gain["low"] < 0.1 < gain["high"] < 0.2  # unpaired, it would run from about -0.08 to 0.28
    assert (found["predictor"], found["others"][0]["sections"]["grade_groups"]["count"]) == ("a/p.csv", 60)
    assert len(rows_of(tmp_path / "out/predictions-2.csv")) == 61
    roc = ElementTree.parse(tmp_path / "out/figures/detection-roc.svg")
    assert len(roc.findall("{*}polyline")) == len(roc.findall("{*}polygon")) == 2

    (tmp_path / "out/predictions-2026.csv").write_bytes((tmp_path / "out/predictions-2.csv").read_bytes())
    edited = (tmp_path / "out/figures/detection-roc.svg").read_text().replace("ROC curve", "Figure 2")
    (tmp_path / "out/figures/detection-roc.svg").write_text(edited)
    evaluate(manifest, tmp_path / "out", predictions=tmp_path / "a/p.csv")
    assert (tmp_path / "out/figures/detection-roc.edited-1.svg").read_text() == edited
    assert not list((tmp_path / "out/figures").glob("*-2.svg"))
    assert {path.name for path in (tmp_path / "out").glob("*.csv")} == {"predictions.csv", "predictions-2026.csv"}


def test_namesakes_in_other_folders_do_not_count_as_predictions(tmp_path):
    manifest = table(tmp_path / "m.csv", "image,score", "c/1.svs,3+4")
    predictions = table(tmp_path / "p.csv", "image,grade_group", "a/1.svs,0", "b/1.svs,5", "c/1.svs,2")
    evaluate(manifest, tmp_path / "out", predictions=predictions)
    assert rows_of(tmp_path / "out/predictions.csv")[0]["grade_group"] == "2"


def test_a_predictor_is_set_against_each_rater_and_they_against_each_other(tmp_path):
    rows = ("a,benign,benign,benign", "b,3+3,3+4,3+3", "c,4+3,4+3,4+3", "d,4+4,,4+5")
    manifest = table(tmp_path / "m.csv", "image,score_1,score_2,guess", *rows)
    predictions = table(tmp_path / "p.csv", "image,x,y,score", *rows)
    pairs = evaluate(manifest, tmp_path / "out", predictions=predictions).raters
    assert [(pair.first, pair.second, pair.accuracy.counts) for pair in pairs] == [
        ("p.csv", "rater 1", (3, 4)),
        ("p.csv", "rater 2", (2, 3)),
        ("rater 1", "rater 2", (2, 3)),
    ]
    assert pairs[0].kappa.value == pytest.approx(
        reference.cohen_kappa_score([0, 1, 3, 4], [0, 1, 3, 5], labels=range(6), weights="quadratic"), abs=1e-5
    )


def test_parts_and_cases_take_their_worst_slide_and_are_never_benign_for_want_of_one(tmp_path):
    rows = ("a,p,A,3+4,4+4", "b,p,A,,", "c,p,B,4+4,", "d,q,A,benign,3+3", "e,q,B,3+3,", "f,q,B,,")
    manifest = table(tmp_path / "m.csv", "image,patient,part,part_score,case_score", *rows)
    predictions = table(tmp_path / "p.csv", "image,score", "a,benign", "b,3+4", "c,4+5", "d,benign", "e,benign")
    found = evaluate(manifest, tmp_path / "out", predictions=predictions)
    assert found.sections["part_grade_groups"].metrics["accuracy"].counts == (2, 3)
    assert found.sections["case_grade_groups"].confusion[4] == [0, 0, 0, 0, 0, 1]
    assert found.sections["case_detection"].count == 1
    assert "1 scored parts have a slide without an answer" in " ".join(found.warnings)


def test_the_report_gives_the_three_answers_charts_and_the_worst_clinical_errors_first(tmp_path):
    rows = {
        "near": "3+4,4+3,cancer,0.9,false",
        "small": "3+3,benign,suspicious,0.4,true",
        "<b>&": "benign,5+4,cancer,0.8,true",
        "false": "benign,4+4,cancer,0.7,false",
        "missed": "4+5,benign,benign,0.2,false",
        "right": "benign,benign,benign,0.1,false",
    }
    lines = [f"{name},{row}" for name, row in rows.items()]
    manifest = table(tmp_path / "m.csv", "image,score,b,c,d,e", *lines)
    predictions = table(tmp_path / "<p>&.csv", "image,a,score,call,cancer_probability,needs_review", *lines)
    found = evaluate(manifest, tmp_path / "out", predictions=predictions)
    counts = {name: estimate.counts for name, estimate in found.sections["detection"].metrics.items()}
    assert (counts["sensitivity"], counts["sensitivity_with_review"]) == ((1, 3), (2, 3))
    assert (counts["suspicious_share"], counts["review_share"]) == ((1, 6), (2, 6))
    assert found.answers["cancer"] == {"cancer": 1, "suspicious": 1, "benign": 1}
    worst = page_text(tmp_path / "out").partition("The worst cases")[2]
    listed = re.findall(r"(\S+) (?:benign|\d\+\d \(Grade Group \d\)) (?:benign|suspicious|\d\+\d)", worst)
    assert listed == ["missed", "&lt;b&gt;&amp;", "false", "small", "near"]
    assert "suspicious counts as benign" in (tmp_path / "out/figures/grade_groups-confusion.svg").read_text()
    charts = {path.stem: ElementTree.parse(path) for path in (tmp_path / "out/figures").iterdir()}
    assert set(charts) == {"detection-roc", "detection-calibration", "detection-confusion", "grade_groups-confusion"}
    assert "<p>&.csv: AUC 0.556" in [text.text for text in charts["detection-roc"].findall("{*}text")]


@pytest.mark.slow
def test_a_cluster_gives_the_same_figures(cohort, tmp_path):
    from distributed import LocalCluster

    manifest, found = cohort
    with LocalCluster(n_workers=1, threads_per_worker=1, dashboard_address=None) as cluster:
        assert evaluate(manifest, tmp_path, cluster=cluster.scheduler_address).sections == found.sections
