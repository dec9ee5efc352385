"""The few slides that are open in the viewer, and their pixels, and what the reader may see of them."""

import threading
from functools import cached_property

import numpy as np
from cachetools import LRUCache
from flask import abort, current_app, request

from gleason.cohort import Cohort
from gleason.errors import GleasonError
from gleason.files import file_marks
from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.pictures import from_jpeg
from gleason.results import Corrections, Result, Row
from gleason.results.result import as_sentence
from gleason.slides import Slide

TILE = 512
MAX_ZOOM = 11
ZOOM_0_MPP = 128

_OPEN_SLIDES = 4
_PRESENT = "present"  # a basis that no review has stands for the present result


def reader() -> str:
    """The name that the page sends with each request."""
    return request.args.get("reader", "").strip()


def is_hidden(row: Row) -> bool:
    """Whether the reader may see neither the model's result nor the other readers'."""
    return current_app.config["BLIND"] and not row.reviews.was_read_by(reader())


def listed_row(cohort: Cohort, folder: str) -> Row:
    """Nothing is served but what the cohort lists."""
    try:
        return cohort.row(folder)
    except KeyError:
        abort(404, "This folder of results has no such slide.")


class ShownSlide:
    """A stored result with its slide. If the slide is gone or was replaced, `problem` says so."""

    def __init__(self, cohort: Cohort, folder: str, result: Result, stamp: object) -> None:
        self.result, self.stamp = result, stamp
        self.problem = ""
        self._slide: Slide | None = None
        if result.slide:
            try:
                self._slide = cohort.open_slide(folder, result)
            except GleasonError as error:
                self.problem = as_sentence(str(error))
        self._file_stamp = self._stamp_of_file()

    @property
    def has_pixels(self) -> bool:
        return bool(self._slide or self.result.maps)

    @property
    def has_changed_on_disk(self) -> bool:
        return self._file_stamp != self._stamp_of_file()

    def _stamp_of_file(self) -> object:
        return file_marks(self._slide.path) if self._slide else None

    def read(self, box: Box, mpp: float) -> Array:
        # A slide may have no coarse level; the stored overview stands in for one, or for the whole slide.
        if self._slide and (mpp < MAP_MPP or not self.result.maps):
            return self._slide.read(box, mpp)
        if not self.result.maps:
            abort(404)
        needed = box.scaled(mpp / self._overview.mpp).grown(1) & self._overview.box.grown(1)
        if not needed.area:
            return np.full((box.height, box.width, 3), 255, np.uint8)
        return self._overview.crop(needed, fill=255).resampled(box, mpp).values

    @cached_property
    def _overview(self) -> Raster:
        assert self.result.maps
        pixels, box = from_jpeg(self.result.maps.overview), self.result.maps.box
        factor = pixels.shape[1] // box.width
        return Raster(pixels, box.scaled(factor), MAP_MPP / factor)


class ShownSlides:
    def __init__(self, cohort: Cohort) -> None:
        self._cohort = cohort
        self._shown: LRUCache[tuple[str, str | None, bool], ShownSlide] = LRUCache(_OPEN_SLIDES)
        self._lock = threading.Lock()

    def get(self, folder: str, basis: str | None = None) -> ShownSlide:
        """The slide under the result that the request names, as last opened, unless its file has changed since."""
        basis = basis or request.args.get("basis")
        is_blind = current_app.config["BLIND"] and is_hidden(listed_row(self._cohort, folder))
        with self._lock:
            known = self._shown.get((folder, basis, is_blind))
        return known if known and not known.has_changed_on_disk else self.open(listed_row(self._cohort, folder), basis)

    def open(self, row: Row, basis: str | None) -> ShownSlide:
        """The slide as it is now: this notices a regrade, and a file that has gone, come back or been replaced."""
        is_blind = is_hidden(row)
        with self._lock:
            known = self._shown.pop((row.folder, basis, is_blind), None)
            if known and known.stamp == row.stamp:
                result = known.result
            else:
                wanted = Corrections(basis=basis or _PRESENT, reviewer=reader(), blind=is_blind)
                result = self._cohort.review_file(row.folder).basis_of(wanted)
            shown = self._shown[row.folder, basis, is_blind] = ShownSlide(self._cohort, row.folder, result, row.stamp)
            return shown
