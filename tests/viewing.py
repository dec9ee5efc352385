"""A small cohort with known findings, and a viewer that serves it."""

import threading
from dataclasses import replace
from urllib.parse import urlencode

import numpy as np
import tifffile
from helpers import ORACLE, PAINTED_MPP, paint

import gleason
from gleason.cohort import Cohort
from gleason.models.pixel_model import Prediction
from gleason.viewer import make_server

ODD_NAME = "<img src=x onerror=alert(1)> #1 100%.tif"
TOKEN = "0123456789abcdef"
PIXELS_PER_CELL = 8 // PAINTED_MPP


def _unsure_of_pattern_5(pixels):
    prediction = ORACLE.predict(pixels)
    probabilities = prediction.probabilities.copy()
    probabilities[probabilities[..., 3] > 0] = (0.42, 0.58, 0, 0)
    return Prediction(probabilities, *prediction[1:])


MODEL = replace(ORACLE, predict=_unsure_of_pattern_5)
"""What is painted as pattern 5 is only suspicious to it."""


def two_cores(upper):
    """Two cores of 2.4 mm, in cells. `upper` gives the classes of the first one's thirds; the second is benign."""
    mask = np.zeros((200, 340), np.uint8)
    mask[20:60, 20:320] = np.repeat(upper, 100)
    mask[140:172, 20:320] = 1  # thinner, or it could be a level of the first
    return mask


def write_slide(path, mask):
    """Without loss, since JPEG would smooth the grain away, and the tissue would count as out of focus."""
    scale = {"resolution": (10_000 / PAINTED_MPP,) * 2, "resolutionunit": "CENTIMETER"}
    tifffile.imwrite(path, paint(mask), tile=(256, 256), metadata=None, **scale)


def grade_case(folder):
    """Parts 1 (3+4), 2 (benign) and 10 (suspicious) of one case, then a slide that fails, of another patient."""
    write_slide(folder / "one.tif", two_cores([3, 3, 4]))
    write_slide(folder / ODD_NAME, two_cores([1, 1, 1]))
    write_slide(folder / "ten.tif", two_cores([1, 5, 1]))
    (folder / "broken.tif").write_bytes((folder / "one.tif").read_bytes()[:300])
    lines = ["image,patient,case,part", "ten.tif,p2,c,10", "broken.tif,p10,d,", "one.tif,p2,c,1", f"{ODD_NAME},p2,c,2"]
    (folder / "list.csv").write_text("\n".join(lines))
    gleason.grade_cohort(folder / "list.csv", folder / "out", model=MODEL)


class Viewer:
    def __init__(self, out):
        self.out, self.port = out, 0
        self.folders = {row.title: row.folder for row in Cohort.open(out).rows}
        self.start()

    def start(self, blind=False):
        self._server = make_server(self.out, self.port, token=TOKEN, blind=blind)
        self.port = self._server.port
        self._thread = threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True)
        self._thread.start()

    def stop(self):
        self._server.shutdown()
        self._thread.join()

    def address(self, title):
        return f"{self._server.address}#{urlencode({'slide': self.folders[title]})}"

    def reviews(self, title):
        return Cohort.open(self.out).reviews(self.folders[title])
