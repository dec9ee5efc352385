"""A folder of tiny painted slides with its results, graded in this process; and a way to kill what writes there."""

import os
import shutil
import time
from contextlib import contextmanager, suppress
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from helpers import ORACLE, PAINTED_MPP, paint, rows_of, save

import gleason
from gleason.cohort import Cohort, save_review
from gleason.results import Corrections

MODEL = replace(ORACLE, graph_checksum="painted").changed(name="painted", checksum="painted")
SCORES = {1: "benign", 3: "3+3", 4: "4+4", 5: "5+5"}


def seeing(value):
    """Another model, to which all tissue is of this class."""
    shade = paint(np.uint8([[value]]))[0, 0]
    model = replace(MODEL, predict=lambda pixels: MODEL.predict(np.broadcast_to(shade, pixels.shape).copy()))
    return replace(model, graph_checksum=f"sees {value}").changed(checksum=f"sees {value}")


def draw_slide(path, value, variant=0):
    """All of one class. As BMPs, all such slides have the same size, start, middle and end."""
    mask = np.zeros((128, 48), np.uint8)
    mask[68:96, 4 + variant % 8 : 44 - variant // 8] = value
    return save(path, paint(mask))


def draw_array(path, values=(1, 3, 4, 5)):
    """Two rows of two cores."""
    mask = np.zeros((112, 112), np.uint8)
    for index, value in enumerate(values):
        cv2.circle(mask, (30 + 52 * (index % 2), 30 + 52 * (index // 2)), 18, value, -1)
    return save(path, paint(mask))


class Lab:
    def __init__(self, top):
        self.top, self.scans, self.out = top, top / "scans", top / "out"

    def scan(self, name, value, variant=0):
        return draw_slide(self.scans / name, value, variant)

    def manifest(self, patients):
        """From the names of scans to their patients."""
        lines = [f"scans/{name},{patient or 'NA'},{PAINTED_MPP}" for name, patient in patients.items()]
        (self.top / "list.csv").write_text("\n".join(["image,patient,mpp", *lines]))
        return self.top / "list.csv"

    def grade(self, inputs=None, mpp=None, **options):
        """A dictionary is a manifest. By default, the folder of scans."""
        inputs = self.manifest(inputs) if isinstance(inputs, dict) else inputs or self.scans
        return gleason.grade_cohort(inputs, self.out, mpp, **{"model": MODEL, "cores": 1} | options)

    def confirm(self, folder, score, **entries):
        return save_review(self.out, folder, Corrections(confirmed=True, score=score, **entries))

    def summary(self, *columns):
        rows = rows_of(self.out / "summary.csv")
        return [tuple(row[column] for column in columns) for row in rows] if columns else rows

    def cases(self, *columns):
        """By patient."""
        rows = [row for row in rows_of(self.out / "cases.csv") if not row["part"]]
        return {row["patient"]: tuple(row[column] for column in columns) for row in rows}

    def tables(self):
        paths = [self.out / name for name in ("summary.csv", "cases.csv", "index.html")]
        paths += [path for path in self.out.glob("cases/[!.]*") if ".edited-" not in path.name]
        return {path.name: path.read_text(encoding="utf-8") for path in paths if path.exists()}

    def rebuilt_tables(self):
        """The tables that the records alone give, in a copy with no table and no cache."""
        copy = Lab(self.top / "rebuilt")
        derived = shutil.ignore_patterns(".gleason", "*.csv", "index.html", "cases", "*.jpg", "*.tif", "*.geojson")
        shutil.copytree(self.out, copy.out, ignore=derived)
        (copy.out / ".gleason").mkdir()
        Cohort.open(copy.out)
        tables = copy.tables()
        shutil.rmtree(copy.top)
        return tables


def age_files(monkeypatch):
    """As if every file had been there for a minute, so that its timestamps are trusted."""
    monkeypatch.setattr("gleason.files.time", SimpleNamespace(time=lambda: time.time() + 60))


class Killed(BaseException):
    pass


@contextmanager
def killed_at(step):
    """Like kill -9 before the given change to a folder: neither that nor any later one happens, clean-ups included.

    Yields a list that says afterwards whether the block got that far.
    """
    steps, died = iter(range(step)), []

    def mortal(change):
        def change_unless_dead(path, *rest, **options):
            if "lock" not in os.path.basename(path) and next(steps, None) is None:  # noqa: PTH119
                died.append(True)
                raise Killed
            return change(path, *rest, **options)

        return change_unless_dead

    with pytest.MonkeyPatch.context() as patch, suppress(Killed):
        for name in ("replace", "rename", "unlink", "rmdir"):
            patch.setattr(os, name, mortal(getattr(os, name)))
        yield died
