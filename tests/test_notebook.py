"""What a researcher does with a result in a notebook."""

import base64
import io
import re

import numpy as np
import pytest
from helpers import ORACLE, PAINTED_MPP, TINY, paint, save, write_dataset
from PIL import Image

import gleason


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    """Two cores, of which the lower has pattern 4 from x = 400 to 720 in level-0 pixels."""
    mask = np.zeros((300, 240), np.uint8)
    mask[20:60, 20:220] = mask[240:280, 20:220] = 1
    mask[240:280, 100:180] = 4
    image = save(tmp_path_factory.mktemp("notebook") / "R&D's.bmp", paint(mask))
    return gleason.grade(image, PAINTED_MPP, model=ORACLE)


def test_a_result_shows_itself_with_a_picture_and_its_name_as_text(result):
    shown = result._repr_html_()
    assert "4+4" in shown
    assert "R&amp;D" in shown
    (picture,) = re.findall(r"base64,([^\"']+)", shown)
    assert Image.open(io.BytesIO(base64.b64decode(picture))).format == "JPEG"
    assert "<script" not in result.model_copy(update={"image": "<script>.svs"})._repr_html_()


def test_cores_and_foci_are_rows_of_plain_values(result):
    assert [row["score"] for row in result.core_rows] == ["benign", "4+4"]
    (focus,) = result.focus_rows
    assert (focus["core"], focus["left"], focus["right"]) == (2, 400, 720)
    for rows in (result.core_rows, result.focus_rows):
        assert len({tuple(row) for row in rows}) == 1
        assert {type(value) for row in rows for value in row.values()} <= {bool, int, float, str, type(None)}


def test_a_loaded_model_is_used_as_it_is(result):
    mine = ORACLE.changed(name="never stored")
    assert gleason.grade(result.image, PAINTED_MPP, model=mine).model.name == "never stored"


def test_the_package_lists_its_names():
    assert {"grade", "train", "evaluate", "tile_features", "load_model", "Result"} <= set(dir(gleason))


@pytest.mark.slow
def test_training_takes_one_manifest_as_a_string(tmp_path):
    changes = TINY | {"epochs": 1, "steps_per_epoch": 2}
    bundle = gleason.train(str(write_dataset(tmp_path / "data")), str(tmp_path / "model"), changes=changes)
    assert gleason.grade(tmp_path / "data/0.png", 1, model=bundle.folder).status == "graded"
