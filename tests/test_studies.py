"""The papers' studies, from random weights on synthetic tissue."""

import pytest
from helpers import TINY, TINY_CLASSIFIER, rows_of, write_dataset

from gleason.studies import study_classification, study_segmentation
from gleason.training.from_masks.network import TrainedNetwork
from gleason.training.networks import Classifier
from gleason.training.recipe import load_recipe


class Stop(Exception):
    pass


@pytest.fixture(scope="module")
def manifest(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("dataset"), patients=15)


@pytest.mark.slow
@pytest.mark.ci
def test_a_frozen_encoder_sees_each_patch_once_across_folds_and_the_folds_keep_patients_apart(
    manifest, tmp_path, monkeypatch
):
    encoded, tested, encode, ask = [], [], Classifier.encode, TrainedNetwork.logits
    monkeypatch.setattr(Classifier, "encode", lambda self, pixels: encoded.extend(pixels) or encode(self, pixels))
    monkeypatch.setattr(TrainedNetwork, "logits", lambda self, patches: tested.append(patches) or ask(self, patches))
    recipe = load_recipe("classification-frozen", TINY_CLASSIFIER | {"epochs": 1, "patches_per_image": 20})
    study_classification([manifest], tmp_path, recipe, backbones=["test_resnet"], fold_by=["patient", "patch"])

    real = [pixels.numpy().tobytes() for pixels in encoded if pixels.any()]
    assert len(real) == len(set(real))
    patients = [{patch.example.entry.patient for patch in patches} for patches in tested]
    assert sum(map(len, patients[:5])) == 15 < sum(map(len, patients[5:]))
    assert not any(patch.variant for patches in tested for patch in patches)
    rows = rows_of(tmp_path / "results.csv")
    assert list(rows[0])[:3] == ["backbone", "fold", "fold_by"]
    assert [row["fold"] for row in rows] == list("1234512345")
    assert all(
        part in (tmp_path / "report.html").read_text() for part in ("Table 3", "Fold 5", "ROC", "Figure 4", "leak")
    )


@pytest.mark.slow
@pytest.mark.ci
def test_a_segmentation_study_resumes_and_reports_its_spread(manifest, tmp_path):
    recipe = load_recipe("segmentation-small", TINY | {"epochs": 1, "steps_per_epoch": 2})
    grid = {"backbones": ["drn"], "decoders": ["paper", "fcn8"], "losses": ["dice"], "ablations": [], "seeds": 2}
    estimates = []

    def stop(run, done, total):
        if run == "drn paper dice 1":
            raise Stop

    with pytest.raises(Stop):
        study_segmentation([manifest], tmp_path, recipe, **grid, on_progress=stop)
    study_segmentation([manifest], tmp_path, recipe, **grid, on_estimate=lambda *said: estimates.append(said))
    ((runs, finished, seconds),) = estimates
    assert (runs, finished, seconds > 0) == (4, 2, True)
    rows = rows_of(tmp_path / "results.csv")
    assert [list(row.values())[:3] for row in rows] == [["drn", "paper", "dice"], ["drn", "fcn8", "dice"]] * 2
    assert all(part in (tmp_path / "report.html").read_text() for part in ("Table 1", "Table 4", "Figure 3", " ±"))


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "runs"), [("segmentation", 42), ("classification", 75)])
def test_a_smoke_study_takes_the_whole_grid_through(cli, manifest, tmp_path, kind, runs):
    finished = cli("study", kind, manifest, "-o", tmp_path, "--smoke")
    assert (finished.status, len(rows_of(tmp_path / "results.csv"))) == (0, runs)
    assert "random weights" in finished.text
    assert "random weights" in (tmp_path / "report.html").read_text()
