"""Learning from report scores. Drawn features and synthetic tissue prove the plumbing, and nothing about accuracy."""

import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from helpers import rows_of, save
from hypothesis import given
from hypothesis import strategies as st

import gleason
from gleason import tile_features
from gleason.errors import GleasonError, UsageError
from gleason.features.files import read_features
from gleason.features.tiles import find_neighbours
from gleason.grading.corrections import corrected
from gleason.models import load_bundle
from gleason.results import Corrections
from gleason.scoring.likelihood import recalibrated
from gleason.synthetic import draw_tissue
from gleason.thresholds import Certainty

pytestmark = pytest.mark.usefixtures("without_workers")  # but for `lab`, which is trained with them

WIDTH, COLUMNS, ROWS = 16, 16, 3
QUICK = {"epochs": 2, "steps_per_epoch": 60, "learning_rate": 0.01, "hidden": 32}
# Columns of benign tissue, and then of patterns 3, 4 and 5. No slide has one pattern alone.
LAYOUTS = {"benign": (16, 0, 0, 0), "3+4": (8, 6, 2, 0), "4+3": (8, 2, 6, 0), "4+5": (8, 0, 6, 2)}


def drawn_features(score, seed, width=WIDTH):
    """Features and level-0 positions, at 0.5 µm/px, of a core whose classes lie in bands from left to right."""
    classes = np.tile(np.repeat(range(4), LAYOUTS[score]), ROWS)
    features = 6 * np.eye(width)[classes] + np.random.default_rng(seed).normal(size=(len(classes), width))
    positions = [(1024 + 256 * column, 512 + 256 * row) for row in range(ROWS) for column in range(COLUMNS)]
    return features.astype(np.float32), np.array(positions)


def write_trident(folder, name, features, positions, encoder="uni_v1", side=256):
    path = folder / f"20x_{side}px_0px_overlap" / f"features_{encoder}" / f"{name}.h5"
    path.parent.mkdir(parents=True, exist_ok=True)
    with h5py.File(path, "w") as file:
        file["features"], file["coords"] = features, positions
        file["coords"].attrs.update(
            patch_size=side, patch_size_level0=side, target_magnification=20, level0_magnification=20
        )
    return path


def write_clam(folder, name, features, positions):
    for part in ("h5_files", "patches"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    with h5py.File(folder / "patches" / f"{name}.h5", "w") as file:
        file.create_dataset("coords", data=positions).attrs.update(patch_size=256, patch_level=0)
    with h5py.File(path := folder / "h5_files" / f"{name}.h5", "w") as file:
        file["features"], file["coords"] = features, positions
    return path


def write_stamp(folder, name, features, positions):
    with h5py.File(path := folder / f"{name}.h5", "w") as file:
        file["feats"], file["coords"] = features.astype(np.float16), positions * 0.5
        file.attrs.update(extractor="uni", unit="um", tile_size_um=128, tile_size_px=224)
    return path


def pattern_at(result, x_um, y_um):
    box = result.maps.box
    return result.maps.classes[int(y_um / 8) - box.y, int(x_um / 8) - box.x]


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """A model trained on TRIDENT's features of 40 slides that are not there. Slide 0 is benign, but listed as 4+5."""
    folder, lines = tmp_path_factory.mktemp("lab"), ["image,score,patient,site"]
    for number in range(40):
        score = ("benign", "3+4", "benign", "4+3", "4+5")[number % 5]
        write_trident(folder / "features", f"s{number}", *drawn_features(score, number))
        lines.append(f"scans/s{number}.svs,{score if number else '4+5'},patient-{number},site-{number % 2}")
    (folder / "scores.csv").write_text("\n".join(lines))
    gleason.train(folder / "scores.csv", folder / "model", changes=QUICK, features=folder / "features")
    return folder


def test_scores_alone_teach_which_region_has_which_pattern(lab, tmp_path):
    for score, patterns in {"3+4": (1, 3, 4), "4+3": (1, 4, 4), "benign": (1, 1, 1)}.items():
        result = gleason.grade(write_trident(tmp_path, "new", *drawn_features(score, 99)), 0.5, model=lab / "model")
        assert result.score == score
        assert np.argmax(result.group_probabilities) == result.grade_group
        assert tuple(pattern_at(result, 512 + 128 * column, 448) for column in (3, 11, 15)) == patterns
        assert result.tumour_mm2 == pytest.approx(0 if score == "benign" else 24 * 0.128**2, rel=0.15)


@pytest.mark.slow
@pytest.mark.ci
def test_grade_groups_alone_are_enough_to_train_on(lab, tmp_path):
    rows = (f"s{number}.svs,{(0, 2, 0, 3, 5)[number % 5]},p{number}" for number in range(40))
    (tmp_path / "groups.csv").write_text("\n".join(["image,isup_grade,patient", *rows]))
    gleason.train(tmp_path / "groups.csv", tmp_path / "model", changes=QUICK, features=lab / "features")
    result = gleason.grade(write_trident(tmp_path, "new", *drawn_features("4+5", 99)), model=tmp_path / "model")
    assert np.argmax(result.group_probabilities) == 5


def test_a_pattern_that_is_only_ever_secondary_is_likeliest_in_its_own_region(lab, tmp_path):
    result = gleason.grade(write_trident(tmp_path, "new", *drawn_features("4+5", 99)), model=lab / "model")
    tissue = result.maps.probabilities[result.maps.classes > 0].reshape(-1, COLUMNS, 16, 4)
    by_column = tissue.mean(axis=(0, 2))
    assert result.score == "4+5"
    assert (by_column[9:13].mean(axis=0).argmax(), by_column[14:].mean(axis=0).argmax()) == (2, 3)


def test_the_run_lists_disputed_scores_and_figures_by_site_and_the_bundle_names_no_patient(lab):
    first = rows_of(lab / "model.run" / "disputed.csv")[0]
    assert (Path(first["image"]).name, first["given_score"], first["model_group"]) == ("s0.svs", "4+5", "0")
    assert "site-1" in (lab / "model.run" / "validation" / "metrics.json").read_text()
    assert "patients" not in json.loads((lab / "model" / "card.json").read_text())["training_data"]
    assert load_bundle(lab / "model").knows("patient-7")
    assert not load_bundle(lab / "model").knows("patient-70")


def test_three_tools_files_of_one_slide_grade_alike(lab, tmp_path, cli):
    for write in (write_trident, write_clam, write_stamp):
        write(tmp_path, write.__name__, *drawn_features("4+3", 98))
    finished = cli("grade", tmp_path, "--model", lab / "model", "--mpp", 0.5, "--cores", 1, "-o", tmp_path / "out")
    rows = rows_of(tmp_path / "out" / "summary.csv")
    assert (finished.status, [row["score"] for row in rows]) == (0, ["4+3"] * 3)
    assert np.ptp([float(row["tumour_mm2"]) for row in rows]) < 0.01


@pytest.mark.parametrize(
    ("width", "changes", "message"),
    [
        (8, {}, "width of 8, not 16"),
        (16, {"encoder": "virchow2"}, "virchow2, not from uni_v1"),
        (16, {"side": 512}, "256 µm, not 128"),
    ],
)
def test_features_of_another_width_encoder_or_scale_are_refused(lab, tmp_path, width, changes, message):
    odd = write_trident(tmp_path, "odd", *drawn_features("3+4", 0, width), **changes)
    with pytest.raises(GleasonError, match=message):
        gleason.grade(odd, model=lab / "model")
    shutil.copytree(lab / "features", tmp_path / "rest")
    (tmp_path / "scores.csv").write_text((lab / "scores.csv").read_text() + "\nodd.svs,3+4,someone,")
    with pytest.raises(UsageError, match=rf"odd.svs.*{message}"):
        gleason.train(tmp_path / "scores.csv", tmp_path / "model", features=tmp_path)


def test_what_cannot_be_graded_from_features_says_why(lab, tmp_path, core_slide):
    features, positions = drawn_features("3+4", 0)
    (tmp_path / "text.h5").write_text("not HDF5")
    for path, model, message in [
        (write_clam(tmp_path, "a", features, positions), lab / "model", "does not state its slide's scale"),
        (write_trident(tmp_path, "b", features * np.nan, positions), lab / "model", "not numbers"),
        (write_trident(tmp_path, "c", features, positions * 10**6), lab / "model", "implausible"),
        (write_trident(tmp_path, "f", features, positions * 0), lab / "model", "on top of each other"),
        (tmp_path / "text.h5", lab / "model", "not a feature file"),
        (write_trident(tmp_path, "d", features, positions), None, "reads pixels"),
        (core_slide, lab / "model", "cannot read slides"),
    ]:
        with pytest.raises(GleasonError, match=message):
            gleason.grade(path, model=model)
    empty = write_trident(tmp_path, "e", features[:0], positions[:0])
    assert gleason.grade(empty, model=lab / "model").status == "no_tissue"


@pytest.mark.parametrize("layout", ["STAMP 2.0", "STAMP 1", "a batch of one"])
def test_older_layouts_are_read_as_the_present_ones(lab, tmp_path, layout):
    features, positions = drawn_features("4+3", 0)
    with h5py.File(path := write_stamp(tmp_path, "a", features, positions), "w") as file:
        if layout == "STAMP 2.0":
            file["feats"], file["coords"] = features, positions / 2
            file.attrs.update(extractor="mahmood-uni-77ffbca1-02627079", unit="um", tile_size=128)
        elif layout == "STAMP 1":
            file["feats"], file["coords"] = features, positions // 256 * 224
        else:
            path = write_trident(tmp_path, "a", features[None], positions[None])
    tiles, factor = read_features(path, 0.5), 2 if layout == "STAMP 1" else 1
    assert (tiles.tile_um, tiles.positions) == (128 * factor, pytest.approx(positions * factor))
    if factor == 1:
        assert gleason.grade(path, model=lab / "model").score == "4+3"


def test_an_empty_file_of_any_tool_is_no_tissue(lab, tmp_path):
    for write in (write_trident, write_clam, write_stamp):
        path = write(tmp_path, "a", np.empty(0, np.float32), np.empty(0, int))
        assert gleason.grade(path, 0.5, model=lab / "model").status == "no_tissue"


@pytest.mark.parametrize("score", ["4+3", "benign"])
def test_a_magnification_alone_gives_a_score_but_no_lengths_or_areas(lab, tmp_path, cli, score):
    path, out = write_trident(tmp_path, "a", *drawn_features(score, 98)), tmp_path / "out"
    (tmp_path / "m.csv").write_text(f"image,patient\n{path},p")
    assert cli("grade", tmp_path / "m.csv", "--model", lab / "model", "-o", out).status == 0
    (slide,), (case,) = rows_of(out / "summary.csv"), rows_of(out / "cases.csv")
    assert (slide["score"], case["highest_score"] or "benign", "--mpp" in slide["message"]) == (score, score, True)
    assert not any(float(value or 0) for row in (slide, case) for name, value in row.items() if "_mm" in name)

    result = gleason.grade(path, model=lab / "model")
    assert (result.tissue_mm2, [focus for focus in result.foci if focus.area_mm2]) == (None, [])
    reviewed = corrected(result, Corrections(score="benign"))
    assert (reviewed.call, reviewed.foci, reviewed.tissue_mm2) == ("benign", [], None)


def test_trident_s_record_of_a_slide_gives_its_true_scale(tmp_path):
    path = write_trident(tmp_path, "a[1].2", *drawn_features("3+4", 0))
    (states := tmp_path / "wsi_states").mkdir()
    for name, mpp in (("a[1].2__0123456789ab", 0.345), ("a[1].2__b__0123456789ab", 0.6), ("a[1]__0123456789ab", 0.6)):
        (states / f"{name}.json").write_text(json.dumps({"meta": {"mpp": mpp}}))
    assert (read_features(path).slide.mpp[0], read_features(path, 0.4).slide.mpp[0]) == (0.345, 0.4)
    (states / "a[1].2__ba9876543210.json").write_text(json.dumps({"meta": {"mpp": 0.55}}))
    assert read_features(path).slide.mpp_source == "its magnification"


@given(st.tuples(*[st.sampled_from([0, 1, 64, 127, 128, 129, 255])] * 2), st.sampled_from([256, 128, 64]))
def test_neighbours_are_found_on_any_grid_and_among_overlapping_tiles(tmp_path_factory, start, stride):
    grid = stride * np.argwhere(np.ones((9, 9)))
    positions = np.vstack([grid, grid + start + (5120, 0)])  # CLAM starts a grid at each contour
    path = write_clam(tmp_path_factory.getbasetemp() / "grids", "a", np.ones((len(positions), 2)), positions)
    offsets = positions[find_neighbours(read_features(path, 0.5))] - positions[:, None]
    around = [[x, y] for y in (-256, 0, 256) for x in (-256, 0, 256) if x or y]
    assert offsets[40].tolist() == offsets[81 + 40].tolist() == around
    assert not offsets[[0, 81], :4].any()


def test_stamp_s_files_need_no_scale(lab, tmp_path):
    result = gleason.grade(write_stamp(tmp_path, "a", *drawn_features("benign", 0)), model=lab / "model")
    assert not [reason for reason in result.review_reasons if "coarser" in reason.text]
    assert "Outlines are in µm" in result.notes[-1]


def test_a_head_goes_on_training_at_its_own_size_on_rows_that_name_feature_files(lab, tmp_path):
    lines = ["image,score,patient"]
    for number, score in enumerate(["benign", "3+4"] * 3):
        lines.append(f"{write_trident(tmp_path, number, *drawn_features(score, number))},{score},new-{number}")
    (tmp_path / "new.csv").write_text("\n".join(lines))
    changes = {"epochs": 1, "steps_per_epoch": 2}
    bundle = gleason.train(tmp_path / "new.csv", tmp_path / "model", changes=changes, start_from=lab / "model")
    assert bundle.card.architecture["hidden"] == QUICK["hidden"]
    known = write_trident(tmp_path, "known", *drawn_features("4+5", 99))
    before, after = (
        gleason.grade(known, model=each).maps.examination.novelty for each in (lab / "model", bundle.folder)
    )
    assert after == pytest.approx(before)


@pytest.mark.slow
@pytest.mark.ci
def test_a_second_run_without_test_patients_leaves_no_test_report_of_the_first(lab, tmp_path):
    header, *rows = (lab / "scores.csv").read_text().splitlines()
    for test_rows in (10, 0):
        sides = [f"{row},{'test' if number < test_rows else 'train'}" for number, row in enumerate(rows[1:])]
        (tmp_path / "scores.csv").write_text("\n".join([f"{header},split", *sides]))
        shutil.rmtree(tmp_path / "model", ignore_errors=True)
        (tmp_path / "model.run/checkpoint.pt").unlink(missing_ok=True)
        gleason.train(tmp_path / "scores.csv", tmp_path / "model", changes=QUICK, features=lab / "features")
        left = [
            path for pattern in ("test/report.html", "test.csv") for path in (tmp_path / "model.run").rglob(pattern)
        ]
        assert len(left) == (2 if test_rows else 0)


@pytest.mark.slow
@pytest.mark.ci
def test_a_head_that_wrong_scores_have_spoilt_is_refused(lab, tmp_path):
    taught = {"benign": "4+3", "3+4": "benign", "4+3": "benign"}
    lines = ["image,score,patient,split"]
    for number, score in enumerate(["benign", "3+4", "benign", "4+3"] * 10):
        split = "train" if number < 20 else "validation"
        features = write_trident(tmp_path, number, *drawn_features(score, number))
        lines.append(f"{features},{taught[score] if split == 'train' else score},new-{number},{split}")
    (tmp_path / "new.csv").write_text("\n".join(lines))
    with pytest.raises(GleasonError, match=r"worse than the one that it started from.*Check the labels"):
        gleason.train(tmp_path / "new.csv", tmp_path / "model", changes=QUICK, start_from=lab / "model")
    assert not (tmp_path / "model").exists()


def test_a_slide_does_not_take_the_features_of_a_namesake_of_another_shape(tmp_path):
    from gleason.datasets import Entry
    from gleason.training.from_scores.sources import find_features

    for site, size in (("oslo", (4000, 8000)), ("bergen", (8000, 4000))):
        with h5py.File(write_trident(tmp_path / site, "1", *drawn_features("3+4", 0)), "a") as file:
            file["coords"].attrs.update(level0_width=size[0], level0_height=size[1])
    entry = Entry(save(tmp_path / "1.png", np.full((80, 40, 3), 255, np.uint8)), mpp=0.5)
    assert not find_features([entry], tmp_path / "bergen", lambda *_: None)
    assert "oslo" in find_features([entry], tmp_path, lambda *_: None)[entry].image.parts


def test_each_row_takes_its_own_features_and_bad_files_are_named_and_left_out(tmp_path, caplog):
    features, positions = drawn_features("3+4", 0)
    write_trident(tmp_path, "empty", np.empty(0, np.float32), positions[:0])
    write_trident(tmp_path, "nan", features * np.nan, positions)
    write_trident(tmp_path, "cut", features, positions).write_bytes(b"")
    (tmp_path / "cut.svs").write_bytes(b"a slide")
    for name in ("B9", "C~1"):
        write_trident(tmp_path, name, features, positions)
    bad = ("empty.svs", "nan.svs", "cut.svs", "B9.2", "C.svs")
    lines = ["image,score,patient", *(f"{name},3+4,{name}" for name in bad)]
    for number, suffix in enumerate(["", ".svs", ".ome.tif"] * 2):
        score = ("benign", "3+4")[number % 2]
        write_trident(tmp_path, f"A.{number}", *drawn_features(score, number))
        lines.append(f"A.{number}{suffix},{score},p{number}")
    (tmp_path / "scores.csv").write_text("\n".join(lines))
    changes = {"epochs": 1, "steps_per_epoch": 2}
    gleason.train(tmp_path / "scores.csv", tmp_path / "model", changes=changes, features=tmp_path)
    assert "5 rows are left out" in caplog.text
    assert all(f"{name}: " in caplog.text for name in bad)


def test_a_clam_file_that_was_cut_short_is_not_called_benign(lab, tmp_path):
    features, positions = drawn_features("3+4", 0)
    with h5py.File(path := write_clam(tmp_path, "a", features, positions), "w") as file:
        file["features"], file["coords"] = features[:8], positions[:8]
    with pytest.raises(GleasonError, match="only 8 of the 48 tiles"):
        gleason.grade(path, 0.5, model=lab / "model")


def test_a_file_is_known_by_its_folder_from_within_that_too(lab, tmp_path, monkeypatch):
    monkeypatch.chdir(write_clam(tmp_path, "a", *drawn_features("3+4", 0)).parent)
    assert gleason.grade("a.h5", 0.5, model=lab / "model").score == "3+4"
    monkeypatch.chdir(write_trident(tmp_path, "a", *drawn_features("3+4", 0), encoder="phikon_v2").parent)
    with pytest.raises(GleasonError, match="phikon_v2, not from uni_v1"):
        gleason.grade("a.h5", model=lab / "model")


def test_training_replaces_no_bundle_that_it_did_not_make(lab, tmp_path):
    received = shutil.copytree(lab / "model", tmp_path / "received")
    with pytest.raises(UsageError, match="is a bundle already"):
        gleason.train(lab / "scores.csv", received, changes=QUICK, features=lab / "features")


@pytest.mark.slow
@pytest.mark.ci
def test_a_score_may_belong_to_a_case_of_several_slides(tmp_path):
    """These slides are from a scanner whose 20x is 0.4415 µm/px."""
    lines = ["image,case_score,patient,mpp"]
    for case in range(20):
        score = ("benign", "4+3")[case % 2]
        for slide in range(3):
            own = score if slide == case % 3 else "benign"
            write_trident(tmp_path, f"{case}-{slide}", *drawn_features(own, 3 * case + slide))
            lines.append(f"{case}-{slide}.svs,{score},p{case},0.4415")
    (lost,) = tmp_path.rglob("1-1.h5")  # the cancer of case 1, whose other slides must not be taught as 4+3
    lost.unlink()
    (tmp_path / "cases.csv").write_text("\n".join(lines))
    bundle = gleason.train(tmp_path / "cases.csv", tmp_path / "model", changes=QUICK, features=tmp_path)
    assert "p1" not in {row["patient"] for row in rows_of(tmp_path / "model.run" / "disputed.csv")}
    assert bundle.card.metrics["threshold_slides"] == 2 * 3 + 2  # each benign slide, and the worst of each cancer
    for score, group in (("benign", 0), ("4+3", 3)):
        new = write_trident(tmp_path, "new", *drawn_features(score, 99))
        assert gleason.grade(new, model=bundle.folder).grade_group == group


@pytest.mark.slow
@pytest.mark.ci
def test_refitting_changes_probabilities_and_keeps_the_network(lab, tmp_path, cli):
    # This lab's pathologists call 4+3 what the first called 3+4.
    (tmp_path / "ours.csv").write_text((lab / "scores.csv").read_text().replace("3+4", "4+3").replace("patient-", "x"))
    arguments = ("refit", tmp_path / "ours.csv", "--model", lab / "model", "--features", lab / "features")
    assert cli(*arguments, "-o", tmp_path / "refitted").status == 0
    old, new = load_bundle(lab / "model"), load_bundle(tmp_path / "refitted")
    assert new.graph_checksum == old.graph_checksum
    assert new.checksum != old.checksum
    assert "validation" not in new.card.metrics
    slide = write_trident(tmp_path, "new", *drawn_features("3+4", 99))
    assert [gleason.grade(slide, model=each.folder).grade_group for each in (old, new)] == [2, 3]
    assert "is a bundle already" in cli(*arguments, "-o", lab / "model").text

    shutil.copytree(lab / "features", tmp_path / "mixed")
    write_trident(tmp_path / "mixed", "s1", *drawn_features("3+4", 1, width=8))
    finished = cli(*arguments[:-1], tmp_path / "mixed", "-o", tmp_path / "never")
    assert (finished.status, "width of 8" in finished.text) == (2, True)


def synthetic_core(path, bands, seed):
    """A core of 1,280 x 256 µm, of (mask value, µm) bands. Returns its mask."""
    mask = np.tile(np.repeat([value for value, _ in bands], [um // 8 for _, um in bands]), (32, 1)).astype(np.uint8)
    save(path, draw_tissue(mask, seed=seed))
    return mask


@pytest.mark.slow
@pytest.mark.ci
def test_the_built_in_encoder_learns_patterns_from_synthetic_slides_of_mixed_scores(tmp_path, cli):
    bands = {"benign": [(1, 1280)], "3+4": [(1, 384), (3, 640), (4, 256)], "4+3": [(1, 384), (3, 256), (4, 640)]}
    lines = ["image,mask,score,patient,mpp"]
    for number in range(12):
        score = list(bands)[number % 3]
        mask = synthetic_core(tmp_path / f"{number}.bmp", bands[score][:: 1 if number % 2 else -1], number)
        lines.append(f"{number}.bmp,,{score},p{number},1")
    save(tmp_path / "mask.png", np.where(mask == 1, 1, 2).astype(np.uint8))  # it outlines cancer, but no pattern
    lines[-1] = "11.bmp,mask.png,,p11,1"
    (tmp_path / "scores.csv").write_text("\n".join(lines))
    embedding = ("embed", tmp_path / "scores.csv", "--cores", 1, "-o", tmp_path / "features")
    assert "Embedded 12 of 12" in cli(*embedding).text
    settings = [word for key, value in QUICK.items() for word in ("--set", f"{key}={value}")]
    finished = cli(
        "train", tmp_path / "scores.csv", "--features", tmp_path / "features", "-o", tmp_path / "model", *settings
    )
    assert finished.status == 0, finished.text
    assert "CC BY-NC-SA" in load_bundle(tmp_path / "model").card.licence

    synthetic_core(tmp_path / "new.bmp", [(4, 384), (1, 384), (3, 512)], 99)
    result = gleason.grade(tmp_path / "new.bmp", 1, model=tmp_path / "model")
    assert [pattern_at(result, x_um, 128) for x_um in (190, 570, 960)] == [4, 1, 3]
    (stored,) = (tmp_path / "features").rglob("1.h5")
    from_file, from_pixels = (gleason.grade(each, 1, model=tmp_path / "model") for each in (stored, tmp_path / "1.bmp"))
    assert from_file.group_probabilities == from_pixels.group_probabilities
    assert np.array_equal(from_file.maps.classes, from_pixels.maps.classes)

    # A head has seen what its encoder has.
    encoder = shutil.copytree(load_bundle().folder, tmp_path / "encoder")
    gleason.models.record_patients(encoder, ["earlier"])
    arguments = ("--features", tmp_path / "features", "--encoder", encoder, "-o", tmp_path / "second", *settings)
    cli("train", tmp_path / "scores.csv", *arguments)
    assert load_bundle(tmp_path / "second").knows("earlier")


def test_embedding_resumes_and_never_takes_one_slide_for_another(tmp_path, cli, core_pixels):
    first, out = save(tmp_path / "a" / "slide.bmp", core_pixels[256:512, :512]), tmp_path / "features"
    assert "Embedded 1 of 1" in cli("embed", first, "--mpp", 1, "-o", out).text
    (path,) = out.glob("*x_*px_0px_overlap/features_*/slide.h5")
    written, tiles = path.read_bytes(), tile_features(first, 1)
    with h5py.File(path) as file:
        assert np.array_equal(file["features"], tiles.features)
        assert np.allclose(file["coords"], [[x, y] for y in (0, 128) for x in (128, 256, 384)], atol=1)
        assert file["coords"].attrs["patch_size_level0"] == 128
    assert "1 were done already" in cli("embed", first, "--mpp", 1, "-o", out).text

    namesake = save(tmp_path / "b" / "slide.bmp", core_pixels[256:512, 1024:1536])
    assert "Embedded 1 of 1" in cli("embed", namesake, "--mpp", 1, "-o", out).text
    assert (path.read_bytes(), len(list(path.parent.iterdir()))) == (written, 2)
    assert "Embedded 1 of 1" in cli("embed", first, "--mpp", 0.8, "-o", out).text
    glass = cli("embed", save(tmp_path / "glass.bmp", core_pixels[:100]), "--mpp", 1, "-o", out)
    assert (glass.status, "no H&E tissue" in glass.text) == (1, True)


def test_a_replaced_slide_s_features_take_the_place_of_the_old_ones(tmp_path, cli, core_pixels):
    slides, out = [tmp_path / folder / "slide.bmp" for folder in "ab"], tmp_path / "features"
    for start, number in ((128, 0), (512, 0), (1024, 1), (1536, 1)):
        save(slides[number], core_pixels[256:512, start : start + 256])
        assert "Embedded 1 of 1" in cli("embed", slides[number], "--mpp", 1, "-o", out).text
    for path, slide in zip(sorted(out.rglob("*.h5")), slides, strict=True):
        with h5py.File(path) as file:
            assert np.array_equal(file["features"], tile_features(slide, 1).features)

    theirs = write_stamp(path.parent, "third", *drawn_features("3+4", 0))
    written = theirs.read_bytes()
    assert "another tool" in cli("embed", save(tmp_path / "third.bmp", core_pixels[:64]), "--mpp", 1, "-o", out).text
    assert theirs.read_bytes() == written


def test_a_moved_slide_keeps_its_features_when_another_takes_its_old_path(tmp_path, cli, core_pixels):
    old, out = save(tmp_path / "inbox" / "slide.bmp", core_pixels[256:512, :256]), tmp_path / "features"
    cli("embed", old, "--mpp", 1, "-o", out)
    moved = old.parent.rename(tmp_path / "archive") / old.name
    cli("embed", moved, "--mpp", 1, "-o", out)
    cli("embed", save(old, core_pixels[256:512, 1024:1280]), "--mpp", 1, "-o", out)
    stored = [read_features(path).features.tolist() for path in out.rglob("*.h5")]
    assert sorted(stored) == sorted(tile_features(slide, 1).features.tolist() for slide in (moved, old))


@pytest.mark.parametrize(("version", "checksum"), [(2, "4413813a64298878"), (3, "50ce92c8df72b9e6")])
def test_a_stored_head_keeps_grading(tmp_path, version, checksum):
    bundle = Path(__file__).with_name("fixtures") / f"format-{version}" / "head"
    assert load_bundle(bundle).checksum.startswith(checksum)
    assert gleason.grade(write_trident(tmp_path, "new", *drawn_features("4+3", 99)), model=bundle).score == "4+3"


@given(st.lists(st.floats(0.05, 1), min_size=6, max_size=6), st.floats(-3, 3))
def test_a_step_s_offset_moves_probability_across_that_step_alone(weights, offset):
    groups = (np.array(weights) / sum(weights)).tolist()
    assert recalibrated(groups, Certainty()) == pytest.approx(groups, abs=0.01)
    plain, moved = (recalibrated(groups, Certainty(step_offsets=(0, 0, each, 0, 0))) for each in (0, offset))
    assert (sum(moved), *moved[:2]) == pytest.approx((1, *plain[:2]))
    assert (moved[2] - plain[2]) * offset <= 1e-9
