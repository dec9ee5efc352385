"""Drawn inputs with known answers."""

import csv
import sys
import time

import cv2
import numpy as np
from PIL import Image

from gleason.datasets import Entry
from gleason.geometry import Box
from gleason.grading import grade_entry
from gleason.inference.tiling import Tiling
from gleason.models import PixelModel
from gleason.models.pixel_model import Prediction
from gleason.results import Examination, ModelInfo, Settings, SlideInfo
from gleason.synthetic import draw_tissue
from gleason.thresholds import Thresholds

GLEASON = [sys.executable, "-m", "gleason"]
PAINTED_MPP = 2
TINY = {"pretrained": False, "drn_base": "test_resnet", "width": 32, "patch": 64, "batch": 8, "validation_patches": 16}
TINY_CLASSIFIER = {
    "pretrained": False,
    "backbone": "test_resnet",
    "input_size": 64,
    "patch": 300,
    "step": 150,
    "centre": 100,
}
_GREEN = {1: 150, 3: 120, 4: 90, 5: 60}


def rows_of(path):
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def wait_for(condition):
    deadline = time.monotonic() + 90
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.01)
    return found


def save(path, pixels):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).save(path, compress_level=1, quality=95)
    return path


def paint(mask):
    """Grainy pink whose shade tells each 8 µm cell's class, at `PAINTED_MPP`."""
    colours = np.full((256, 3), 255, np.uint8)
    for value, green in _GREEN.items():
        colours[value] = (220, green, 200)
    grain = np.random.default_rng(0).integers(0, 6, (*mask.shape, 1), np.uint8) * (mask > 0)[..., None]
    return (colours[mask] - grain).repeat(4, axis=0).repeat(4, axis=1)


def _read_shades(pixels):
    green = np.stack(
        [cv2.resize(each[..., 1], None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA) for each in pixels]
    )
    nearest = np.abs(green[..., None] + 2.5 - list(_GREEN.values())).argmin(axis=3)
    return Prediction(np.eye(4)[nearest], np.zeros_like(green)[:, ::4, ::4])


ORACLE = PixelModel(
    predict=_read_shades,
    tiling=Tiling(mpp=PAINTED_MPP, tile=512, margin=0, stride=4, square=16),
    info=ModelInfo(thresholds=Thresholds(0.7, 0.02, 0.01, 0.01), mpp=PAINTED_MPP),
)
"""Never wrong about a painted image, so that what follows the network can be checked exactly."""


def grade_painted(folder, mask, tma_map=None, model=ORACLE, **settings):
    entry = Entry(save(folder / "painted.bmp", paint(mask)), mpp=PAINTED_MPP, tma_map=tma_map)
    return grade_entry(entry, model, Settings(**settings)).results


def perfect_probabilities(mask):
    """What a network that is never wrong gives for a map of mask values."""
    return np.eye(4)[ORACLE.classes.index[mask].clip(min=0)]


def examination_of(probabilities, examined, unexamined=None, model=ORACLE, **readings):
    """An examination with these probabilities, from 0 to 1, of a slide at 1 µm/px that no file holds."""
    height, width = examined.shape
    slide = SlideInfo(
        format="drawn", width=8 * width, height=8 * height, mpp=(1, 1), mpp_source="the user", bounds_origin=(0, 0)
    )
    return Examination(
        image="drawn",
        slide=slide,
        model=model.info,
        box=Box(0, 0, width, height),
        examined=examined,
        unexamined=np.zeros(examined.shape, np.uint8) if unexamined is None else unexamined,
        probabilities=(probabilities * 255).round().astype(np.uint8),
        **readings,
    )


def write_dataset(folder, patients=10):
    """A small synthetic image per patient, each with a mask, and the manifest that lists them."""
    lines = ["image,mask,score,patient,site,mpp"]
    for patient in range(patients):
        pattern = (3, 4, 5, 3, 1)[patient % 5]
        mask = np.ones((40, 40), np.uint8)
        np.rot90(mask, patient)[:24] = pattern
        save(folder / f"{patient}.png", draw_tissue(mask, seed=patient))
        save(folder / f"{patient}-mask.png", mask)
        score = "benign" if pattern == 1 else f"{pattern}+{pattern}"
        lines.append(f"{patient}.png,{patient}-mask.png,{score},p{patient},lab-{patient % 2},1")
    (folder / "manifest.csv").write_text("\n".join(lines))
    return folder / "manifest.csv"
