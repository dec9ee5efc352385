"""The lowest versions that pyproject.toml allows really work. It downloads about 3 GB."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import TINY, rows_of, write_dataset

pytestmark = pytest.mark.slow

PROJECT = Path(__file__).parents[1]
UV = [sys.executable, "-m", "uv"]


class Environment:
    """A fresh virtual environment, with the project and the lowest version of each dependency that it names."""

    def __init__(self, folder, extras):
        self._python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
        subprocess.run([*UV, "venv", "--python", sys.executable, folder], check=True)
        install = [*UV, "pip", "install", "--python", folder]
        # With --resolution lowest-direct, only what is listed as a requirement counts as direct.
        lowest = ["--resolution", "lowest-direct", "--only-binary", ":all:", "-r", PROJECT / "pyproject.toml"]
        subprocess.run([*install, *lowest, *(f"--extra={extra}" for extra in extras)], check=True)
        subprocess.run([*install, "--no-deps", PROJECT], check=True)
        subprocess.run([*install, "pytest", "hypothesis", "dicom3tools"], check=True)

    def run(self, module, *arguments):
        subprocess.run([self._python, "-I", "-m", module, *map(str, arguments)], check=True, cwd=PROJECT)


def test_the_lowest_base_install_grades_and_reads_every_format(tmp_path, core_slide):
    lowest = Environment(tmp_path / "venv", extras=[])
    lowest.run("gleason", "grade", core_slide, "-o", tmp_path / "out")
    assert [row["status"] for row in rows_of(tmp_path / "out/summary.csv")] == ["graded"]
    lowest.run("pytest", "-q", *PROJECT.glob("tests/test_slides*.py"), "tests/test_privacy.py")


def test_the_lowest_versions_of_every_extra_train_a_model_that_grades(tmp_path, core_slide):
    lowest = Environment(tmp_path / "venv", extras=["cluster", "czi", "dicom", "train"])
    changes = [f"--set={key}={value}" for key, value in (TINY | {"epochs": 1, "steps_per_epoch": 3}).items()]
    lowest.run("gleason", "train", write_dataset(tmp_path / "data"), "-o", tmp_path / "model", *changes)
    lowest.run("gleason", "grade", core_slide, "--model", tmp_path / "model", "-o", tmp_path / "out")
    assert [row["status"] for row in rows_of(tmp_path / "out/summary.csv")] == ["graded"]
    extras = ["tests/test_slides_folders.py", "tests/test_exchange.py", "tests/test_encoders.py"]
    lowest.run("pytest", "-q", *extras, "-k", "czi or dicom_is_valid or embedded_features")
