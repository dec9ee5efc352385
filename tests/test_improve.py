"""The loop from reviews to a better model, in a lab whose benign tissue the built-in model takes for cancer."""

import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
from helpers import rows_of, save
from slide_files import write_dicom

import gleason
from gleason.cohort import Cohort
from gleason.datasets import Entry, read_manifest
from gleason.evaluation.observations import Observation
from gleason.models import load_bundle
from gleason.results import Corrections
from gleason.scoring import parse_score
from gleason.synthetic import draw_tissue, write_pyramid
from gleason.training.bundles import copy_bundle
from gleason.training.improving.candidates import Candidate, Selection
from gleason.training.improving.layer import TrainingCells
from gleason.training.improving.patients import set_aside
from gleason.training.improving.report import Round
from gleason.training.improving.run import improve
from gleason.training.improving.verdict import verdict_on

MIMIC = 5  # drawn as pattern 5, and benign to this lab's pathologist
SCORES = {MIMIC: "benign", 3: "3+3", 4: "4+4", 1: "benign"}

pytestmark = pytest.mark.usefixtures("without_workers")


def draw(path, value, seed):
    mask = np.ones((48, 48), np.uint8)
    np.rot90(mask, seed // 2)[:36] = value
    return save(path, draw_tissue(mask, seed=seed))


def write_lab(folder, numbers, values=(MIMIC, 3), scores=SCORES):
    lines = ["image,patient,mpp,score"]
    for number in numbers:
        value = values[number % len(values)]
        lines.append(f"{draw(folder / f'{number}.png', value, number).name},p{number},1,{scores[value]}")
    (folder / "slides.csv").write_text("\n".join(lines))
    return folder / "slides.csv"


def review(out, manifest):
    truth, cohort = {row["patient"]: row["score"] for row in rows_of(manifest)}, Cohort.open(out)
    unread = [row for row in cohort.rows if not row.confirmed]
    cohort.save_reviews({row.folder: Corrections(confirmed=True, score=truth[row.result.patient]) for row in unread})


def set_aside_in(run):
    return {row["patient"] for row in rows_of(run / "test.csv")}


@pytest.mark.slow
@pytest.mark.ci
def test_two_rounds_clear_a_false_alarm_and_never_train_on_test_patients(cli, tmp_path):
    out, first, second = tmp_path / "out", tmp_path / "first", tmp_path / "second"
    gleason.grade_cohort(write_lab(tmp_path, range(52)), out)
    review(out, tmp_path / "slides.csv")
    finished = cli("improve", out, "-o", first)
    assert finished.status == 0 and "Verdict: better" in finished.text
    changes = [row for row in rows_of(tmp_path / "first.run/changes.csv") if row["judged_by"] == "test"]
    assert sum(row["truth"] == row["after"] == "benign" for row in changes) >= 6
    assert "Verdict: better" in (tmp_path / "first.run/report.html").read_text()
    assert gleason.grade(draw(tmp_path / "new.png", MIMIC, 99), 1, model=first).score == "benign"
    # No label held pattern 4.
    assert gleason.grade(draw(tmp_path / "new.png", 4, 99), 1, model=first).score == "4+4"

    # The next patients' pattern 4 is benign too, and their scores come from reports.
    reports = write_lab(tmp_path, range(100, 124), (4, 3), SCORES | {4: "benign"})
    gleason.grade_cohort(reports, out, model=first)
    finished = cli("improve", out, reports, "-o", second)
    assert finished.status == 0, finished.text
    assert "against first" in (tmp_path / "second.run/report.html").read_text()
    earlier, later = set_aside_in(tmp_path / "first.run"), set_aside_in(tmp_path / "second.run")
    assert len(earlier) == 13 and len(later) == 19 and earlier < later
    assert not any(map(load_bundle(second).knows, later))
    for value, score in ((MIMIC, "benign"), (4, "benign"), (3, "3+3")):
        assert gleason.grade(draw(tmp_path / "new.png", value, 99), 1, model=second).score == score


@pytest.mark.slow
@pytest.mark.ci
def test_a_model_that_is_worse_on_the_test_patients_is_not_written(cli, tmp_path):
    gleason.grade_cohort(write_lab(tmp_path, [0]), tmp_path / "out")
    training = write_lab(tmp_path, range(1, 17), (4, 3), SCORES | {4: "benign"}).read_text().splitlines()
    test = write_lab(tmp_path, range(20, 36), (4, 1)).read_text().splitlines()
    lines = [f"{test[0]},split", *(f"{line},train" for line in training[1:]), *(f"{line},test" for line in test[1:])]
    (tmp_path / "slides.csv").write_text("\n".join(lines))
    finished = cli("improve", tmp_path / "out", tmp_path / "slides.csv", "-o", tmp_path / "new")
    assert finished.status == 1 and "Verdict: worse" in finished.text
    assert not (tmp_path / "new").exists() and rows_of(tmp_path / "new.run/changes.csv")


@pytest.mark.slow
@pytest.mark.ci
def test_a_head_joins_the_race_once_the_labels_hold_every_pattern(cli, tmp_path):
    gleason.grade_cohort(write_lab(tmp_path, [0]), tmp_path / "out")
    reports = write_lab(tmp_path, range(32), (1, 3, 4, 5), SCORES | {5: "5+5"})
    assert "A head" in cli("improve", tmp_path / "out", reports, "-o", tmp_path / "new").text


@pytest.mark.slow
@pytest.mark.ci
def test_a_few_reviews_are_too_few_to_tell_and_need_no_torch(tmp_path):
    gleason.grade_cohort(write_lab(tmp_path, range(8)), tmp_path / "out")
    review(tmp_path / "out", tmp_path / "slides.csv")
    script = "import sys; sys.modules['torch'] = None; from gleason.cli import main; main()"
    command = [sys.executable, "-c", script, "improve", tmp_path / "out", "-o", tmp_path / "new"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert "An added layer" in finished.stdout and "Verdict: too few to tell" in finished.stdout, finished.stderr
    assert finished.returncode == int(not (tmp_path / "new").exists())


@pytest.mark.slow
@pytest.mark.ci
def test_reversed_scores_and_a_folder_without_reviews_give_no_model(cli, tmp_path):
    reports = write_lab(tmp_path, range(16), (1, 4), {1: "4+4", 4: "benign"})
    gleason.grade_cohort(tmp_path / "0.png", tmp_path / "out", 1)
    for manifests, cause in (([], "no confirmed review"), ([reports], "not reversed")):
        finished = cli("improve", tmp_path / "out", *manifests, "-o", tmp_path / "new")
        assert finished.status == 1 and cause in finished.text and not (tmp_path / "new").exists()


def test_a_round_starts_from_the_model_that_graded_the_folder_or_asks_for_it(cli, tmp_path):
    own = copy_bundle(load_bundle(), tmp_path / "own", load_bundle().info, name="own").folder
    gleason.grade_cohort(write_lab(tmp_path, range(2)), tmp_path / "out", model=own)
    review(tmp_path / "out", tmp_path / "slides.csv")
    assert "nothing beat own" in cli("improve", tmp_path / "out", "-o", tmp_path / "new").text
    own.rename(tmp_path / "moved")
    finished = cli("improve", tmp_path / "out", "-o", tmp_path / "new")
    assert finished.status and "was not found" in finished.text and "--from" in finished.text


def test_a_patient_keeps_their_side_under_another_name_and_in_another_folder(tmp_path):
    entries = []
    for number in range(24):
        (image := tmp_path / f"{number}.png").write_bytes(bytes([number]))
        entries.append(Entry(image, score=parse_score("3+3" if number % 2 else "benign"), patient=f"p{number}"))
    start = shutil.copytree(load_bundle().folder, tmp_path / "start")

    def sides(entries, folder, run):
        return set_aside(entries, load_bundle(start), tmp_path / folder, tmp_path / run)

    test = {each.image for each in sides(entries[:16], "out", "start.run").test}
    assert len(test) == 4
    renamed = [Entry(each.image, score=each.score, patient=f"x{each.patient}") for each in entries]
    later = sides(renamed, "elsewhere", "next.run")
    assert test < {each.image for each in later.test} and len(later.test) == 6

    gleason.models.record_patients(start, [each.patient for each in entries])
    known = sides([*entries, Entry(start / "card.json")], "out", "last.run")
    assert not known.test and not known.validation and len(known.train) == 21


def test_a_patient_keeps_their_side_when_a_spreadsheet_drops_the_zeros_of_their_id(tmp_path):
    def aside(ids, images):
        entries = [Entry(tmp_path / f"{images}{n}.svs", patient=ids.format(n)) for n in range(1, 13)]
        split = set_aside(entries[::-1], load_bundle(), tmp_path / "out", tmp_path / images)
        return {int(each.patient) for each in split.test}

    assert aside("{:04}", "biopsy") == aside("{}", "resection")


def test_a_series_keeps_its_side_by_whichever_file_it_is_named(tmp_path):
    for name, mpp in (("a/0.dcm", 1), ("a/1.dcm", 2)):
        write_dicom(tmp_path / name, np.full((128 // mpp, 128 // mpp, 3), 200, np.uint8), mpp)
    set_aside([Entry(tmp_path / "a/1.dcm", patient="p", split="test")], load_bundle(), tmp_path, tmp_path / "first")
    for name in ("a", "a/0.dcm"):
        entry = Entry(tmp_path / name, patient=f"of {name}", split="train")
        assert set_aside([entry], load_bundle(), tmp_path, tmp_path / "next").test == [entry]


def test_uncompressed_slides_that_are_mostly_white_are_told_apart(tmp_path):
    entries = []
    for number, side in enumerate(("test", "train")):
        pixels = np.full((1000, 300, 3), 255, np.uint8)
        pixels[200:250] = number
        entries.append(Entry(save(tmp_path / f"{number}.bmp", pixels), patient=f"p{number}", split=side))
    set_aside(entries[:1], load_bundle(), tmp_path, tmp_path / "first")
    assert set_aside(entries, load_bundle(), tmp_path, tmp_path / "next").test == entries[:1]


def answers(*groups):
    """Each group is a count, a true score and an answer."""
    rows = [(truth, answer) for count, truth, answer in groups for _ in range(count)]
    return [
        Observation(
            Entry(Path(str(number)), score=parse_score(truth), patient=str(number)),
            call="benign" if answer == "benign" else "cancer",
            grade_group=parse_score(answer).grade_group,
        )
        for number, (truth, answer) in enumerate(rows)
    ]


@pytest.mark.parametrize(
    ("cancers", "cleared", "word"), [(10, 8, "better"), (10, 4, "no clear difference"), (4, 8, "too few to tell")]
)
def test_a_verdict_needs_enough_patients_and_enough_changes(cancers, cleared, word):
    before = answers((cancers, "3+3", "3+3"), (10, "benign", "3+3"))
    after = answers((cancers, "3+3", "3+3"), (cleared, "benign", "benign"), (10 - cleared, "benign", "3+3"))
    verdict = verdict_on(before, after)
    assert (verdict.word, verdict.gain.value) == (word, cleared / 20)
    assert (verdict.more_patients > 0) == (word != "better")
    assert verdict_on(after, before).word == word.replace("better", "worse")


def test_calling_everything_benign_gains_nothing_in_a_lab_with_little_cancer():
    before = answers((10, "3+3", "3+3"), (60, "benign", "benign"), (30, "benign", "3+3"))
    assert verdict_on(before, answers((10, "3+3", "benign"), (90, "benign", "benign"))).word == "worse"


def two_slides_each(folder, patients):
    """A graded folder, in which each patient's benign slide is reviewed. Returns the rows of their cancers."""
    rows = [(draw(folder / f"{n}.png", (1, 3)[n % 2], n).name, f"p{n // 2}") for n in range(2 * patients)]
    (folder / "cohort.csv").write_text("\n".join(["image,patient,mpp", *(f"{name},{who},1" for name, who in rows)]))
    gleason.grade_cohort(folder / "cohort.csv", folder / "out", specimen="resection")
    cohort, benign = Cohort.open(folder / "out"), dict(rows[::2])
    reviewed = [row.folder for row in cohort.rows if row.result.file_name in benign]
    cohort.save_reviews(dict.fromkeys(reviewed, Corrections(confirmed=True, score="benign", reviewer="Al")))
    return rows[1::2]


@pytest.mark.slow
@pytest.mark.ci
def test_a_table_of_scores_takes_its_patients_scale_and_specimen_from_the_folder(cli, tmp_path):
    cancers = two_slides_each(tmp_path, 4)
    (tmp_path / "scores.csv").write_text("\n".join(["image,score", *(f"{name},3+3" for name, _ in cancers)]))
    cli("improve", tmp_path / "out", tmp_path / "scores.csv", "-o", tmp_path / "new")
    tested = rows_of(tmp_path / "new.run/test.csv")
    assert {row["score"] for row in tested} == {"benign", "3+3"} and len(set_aside_in(tmp_path / "new.run")) == 1
    assert {(row["specimen"], float(row["mpp"])) for row in tested} == {("resection", 1)}
    learnt = rows_of(tmp_path / "new.run/cross-validation/predictions.csv")
    assert len(learnt) == 6 and not {row["patient"] for row in learnt} & set_aside_in(tmp_path / "new.run")


@pytest.mark.slow
@pytest.mark.ci
def test_a_round_tests_on_the_patients_who_were_graded_as_the_test_split(cli, tmp_path):
    header, *rows = write_lab(tmp_path, range(8), (1, 3)).read_text().splitlines()
    sides = [f"{row},{'test' if number < 4 else 'train'}" for number, row in enumerate(rows)]
    (tmp_path / "slides.csv").write_text("\n".join([f"{header},split", *sides]))
    gleason.grade_cohort(tmp_path / "slides.csv", tmp_path / "out")
    gleason.grade_cohort(write_lab(tmp_path, range(8), (1, 3)), tmp_path / "out")  # which has no such column
    review(tmp_path / "out", tmp_path / "slides.csv")
    cli("improve", tmp_path / "out", "-o", tmp_path / "new")
    assert set_aside_in(tmp_path / "new.run") == {"p0", "p1", "p2", "p3"}


@pytest.mark.parametrize(("side", "cause"), [("testing", "the split 'testing'"), ("test", "none to learn from")])
def test_a_split_that_cannot_be_followed_is_refused(cli, tmp_path, side, cause):
    header, row = write_lab(tmp_path, [0]).read_text().splitlines()
    (tmp_path / "slides.csv").write_text(f"{header},Split\n{row},{side}")
    gleason.grade_cohort(tmp_path / "slides.csv", tmp_path / "out")
    review(tmp_path / "out", tmp_path / "slides.csv")
    finished = cli("improve", tmp_path / "out", "-o", tmp_path / "new")
    assert finished.status == 2 and cause in finished.text


@pytest.mark.parametrize("stated_in", ["cohort", "reports"])
def test_a_test_split_holds_beside_a_row_for_a_copy_that_has_none(cli, tmp_path, stated_in):
    header, *rows = write_lab(tmp_path, range(2), (1, 3)).read_text().splitlines()
    shutil.copy(tmp_path / "1.png", tmp_path / "copy.png")
    files = [rows[1], rows[1].replace("1.png", "copy.png")]
    for name in ("cohort", "reports"):
        sides = {"cohort": ("", "test"), "reports": ("test", "")}[name] if name == stated_in else ("", "")
        lines = [f"{rows[0]},train", *(f"{row},{side}" for row, side in zip(files, sides, strict=True))]
        (tmp_path / f"{name}.csv").write_text("\n".join([f"{header},split", *lines]))
    gleason.grade_cohort(tmp_path / "cohort.csv", tmp_path / "out")
    cli("improve", tmp_path / "out", tmp_path / "reports.csv", "-o", tmp_path / "new")
    assert set_aside_in(tmp_path / "new.run") == {"p1"}


def test_a_round_that_is_run_again_drops_a_scale_that_was_withdrawn(cli, tmp_path):
    write_pyramid(tmp_path / "a.tiff", draw_tissue(np.ones((48, 48), np.uint8)), 1)
    gleason.grade_cohort(tmp_path / "a.tiff", tmp_path / "out")
    areas = []
    for mpp in ("0.5", ""):
        (tmp_path / "scores.csv").write_text(f"image,patient,score,split,mpp\na.tiff,p,benign,train,{mpp}")
        cli("improve", tmp_path / "out", tmp_path / "scores.csv", "-o", tmp_path / "new")
        areas += [float(row["tissue_mm2"]) for row in rows_of(tmp_path / "new.run/graded/summary.csv")]
    assert areas == pytest.approx([0.192**2, 0.384**2], rel=0.05)


def test_a_review_meets_the_report_of_its_slide_under_any_path_and_only_a_correction_overrules_it(cli, tmp_path):
    gleason.grade_cohort(write_lab(tmp_path, [0, 2], (MIMIC,)), tmp_path / "out")
    cohort = Cohort.open(tmp_path / "out")
    accepted, corrected = (row.folder for row in cohort.rows)
    cohort.save_reviews({accepted: Corrections(confirmed=True), corrected: Corrections(confirmed=True, score="3+3")})
    rows = [f"{shutil.copy(tmp_path / f'{n}.png', tmp_path / f'copy{n}.png')},p{n},1,benign,test" for n in (0, 2)]
    rows.append(f"{draw(tmp_path / 'more.png', 1, 9)},p9,1,benign,train")
    (tmp_path / "reports.csv").write_text("\n".join(["image,patient,mpp,case_score,split", *rows]))
    cli("improve", tmp_path / "out", tmp_path / "reports.csv", "-o", tmp_path / "new")
    tested = [(row["patient"], row["score"], row["case_score"]) for row in rows_of(tmp_path / "new.run/test.csv")]
    assert tested == [("p0", "", "benign"), ("p2", "3+3", "")]


@pytest.mark.slow
@pytest.mark.ci
def test_a_case_s_score_is_not_taught_to_its_benign_slide_when_its_cancer_cannot_be_read(cli, tmp_path):
    header, *rows = write_lab(tmp_path, range(8), (1, 3)).read_text().splitlines()
    draw(tmp_path / "benign.png", 1, 50)
    (tmp_path / "cancer.png").write_bytes(b"cut short")
    case = [f"{name}.png,p50,1,,4+4,train" for name in ("benign", "cancer")]
    lines = [f"{header},case_score,split", *(f"{row},,train" for row in rows), *case]
    (tmp_path / "slides.csv").write_text("\n".join(lines))
    gleason.grade_cohort(tmp_path / "0.png", tmp_path / "out", 1)
    said = cli("improve", tmp_path / "out", tmp_path / "slides.csv", "-o", tmp_path / "new").text
    assert "The score of case p50 is not used" in said
    judged = rows_of(tmp_path / "new.run/cross-validation/predictions.csv")
    assert {row["patient"] for row in judged} == {f"p{number}" for number in range(8)}


def test_a_table_cannot_give_a_patient_of_the_folder_a_second_name(cli, tmp_path):
    two_slides_each(tmp_path, 2)
    draw(tmp_path / "more.png", 3, 9)
    for row, cause in (("1.png,x7", "graded for p0, but is listed for x7"), ("more.png,P-00", "may be one patient")):
        (tmp_path / "scores.csv").write_text(f"image,patient,mpp,score\n{row},1,3+3")
        finished = cli("improve", tmp_path / "out", tmp_path / "scores.csv", "-o", tmp_path / "new")
        assert finished.status and cause in finished.text


def test_a_round_names_the_slides_whose_readers_disagree(cli, tmp_path):
    two_slides_each(tmp_path, 2)
    cohort = Cohort.open(tmp_path / "out")
    disputed = next(row for row in cohort.rows if row.confirmed)
    cohort.save_review(disputed.folder, Corrections(confirmed=True, score="3+3", reviewer="Bo"))
    said = cli("improve", tmp_path / "out", "-o", tmp_path / "new").text
    assert "readers disagree" in said and disputed.title in said


@pytest.mark.slow
@pytest.mark.ci
def test_a_refit_leaves_out_the_test_patients_and_a_round_says_when_a_model_has_not(cli, tmp_path):
    reports = write_lab(tmp_path, range(8), (1, 3))
    gleason.grade_cohort(reports, tmp_path / "out")
    first = copy_bundle(load_bundle(), tmp_path / "first", load_bundle().info, name="first")
    test = set_aside(read_manifest(reports), load_bundle(), tmp_path / "out", tmp_path / "first.run").test
    for start, name in ((first.folder, "second"), (tmp_path / "second", "third")):
        assert "2 patients are left out" in cli("refit", reports, "--model", start, "-o", tmp_path / name).text
        refitted = load_bundle(tmp_path / name)
        assert not any(refitted.knows(each.patient) for each in test)
        assert refitted.card.training_data.images_by_site["not stated"] == 6

    cli("refit", reports, "-o", tmp_path / "on-all")
    said = cli("improve", tmp_path / "out", reports, "--from", tmp_path / "on-all", "-o", tmp_path / "new").text
    assert "2 test patients are left out" in said and "nan" not in said.split()


@pytest.mark.slow
@pytest.mark.ci
def test_a_round_that_is_stopped_at_its_end_keeps_its_verdict_and_its_predictions(cli, tmp_path, monkeypatch):
    gleason.grade_cohort(write_lab(tmp_path, range(8)), tmp_path / "out")
    review(tmp_path / "out", tmp_path / "slides.csv")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Round, "write", Mock(side_effect=KeyboardInterrupt))
        improve(tmp_path / "out", tmp_path / "new")
    assert cli("improve", tmp_path / "out", "-o", tmp_path / "new").status == 0
    assert "We evaluated 2 images of 2 patients" in (tmp_path / "new.run/report.html").read_text()
    for row in rows_of(tmp_path / "new.run/test/predictions.csv"):
        assert row["score"] == gleason.grade(row["image"], 1, model=tmp_path / "new").score


def test_a_slide_that_the_starting_model_could_not_grade_is_no_gain():
    before = answers((10, "3+3", "3+3"), (10, "benign", "benign"))
    failed = [Observation(each.entry, failure="its worker crashed") for each in before[:6]]
    verdict = verdict_on([*failed, *before[6:]], before)
    assert (verdict.word, verdict.gain.value, verdict.patients) == ("too few to tell", 0, 14)


def test_a_verdict_says_why_an_interval_above_zero_is_not_enough():
    before = answers((5, "3+3", "3+3"), (5, "benign", "3+3"), (1, "benign", "benign"))
    verdict = verdict_on(before, answers((5, "3+3", "3+3"), (6, "benign", "benign")))
    assert verdict.word == "no clear difference" and verdict.gain.low > 0 and "may be chance" in str(verdict)


def test_corrected_labels_do_not_carry_a_model_that_blind_ones_find_worse():
    before = answers((20, "3+3", "benign"), (8, "3+3", "3+3"), (8, "benign", "benign"))
    after = answers((20, "3+3", "3+3"), (8, "3+3", "benign"), (8, "benign", "benign"))
    before, after = (
        [
            replace(each, entry=replace(each.entry, label_origin="corrected" if number < 20 else "blind"))
            for number, each in enumerate(own)
        ]
        for own in (before, after)
    )
    outcome = Round(load_bundle(), Selection({}, Candidate.on({}, load_bundle(), None)), before, after)
    assert outcome.verdict.gain.value > 0 and not outcome.is_kept


def test_what_the_mask_of_a_benign_slide_excludes_is_not_taught_as_benign(tmp_path):
    image, mask = draw(tmp_path / "floater.png", 4, 0), np.ones((48, 48), np.uint8)
    mask[:42] = 255
    entry = Entry(image, (save(tmp_path / "mask.png", mask),), score=parse_score("benign"), mpp=1)
    examination, tiles = gleason.grade(image, 1).maps.examination, gleason.tile_features(image, 1)
    taught, without_mask = (
        TrainingCells.of(each, entry.score, examination, tiles).probabilities[:, 2].max()
        for each in (entry, replace(entry, masks=()))
    )
    assert taught < 0.5 < without_mask
