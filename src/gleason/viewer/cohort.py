"""The cohort that a viewer serves, and the few slides of it that are open."""

import os
import threading
from functools import cached_property
from pathlib import Path

from cachetools import LRUCache
from flask import abort

from gleason.cohort.summary import SUMMARY, Row, read_summary
from gleason.errors import GleasonError, UsageError
from gleason.geometry import MAP_MPP, Box, Raster
from gleason.pictures import from_jpeg, to_jpeg
from gleason.report.index import row_title, row_verdict
from gleason.results import Result, load_result
from gleason.results.storage import RESULT
from gleason.slides import Slide, open_slide
from gleason.viewer.layers import TILE, zoom_mpp

_OPEN_SLIDES = 4


class ShownSlide:
    """A stored result with its slide. If the slide cannot be had, `problem` says why."""

    def __init__(self, folder: Path, elsewhere: Path | None) -> None:
        self.stamp = _stamp(folder / RESULT)
        self.result: Result = load_result(folder)
        self.problem = ""
        self._slide: Slide | None = None
        if self.result.slide:
            try:
                self._slide = _find_slide(self.result, elsewhere)
            except GleasonError as error:
                self.problem = f"{error}."

    def tile(self, zoom: int, column: int, row: int) -> bytes:
        box, mpp = Box(column * TILE, row * TILE, TILE, TILE), zoom_mpp(zoom)
        # A slide may have no coarse level; the stored overview stands in for one, or for the whole slide.
        if self._slide and (mpp < MAP_MPP or not self.result.maps):
            return to_jpeg(self._slide.read(box, mpp))
        if not self.result.maps:
            abort(404)
        needed = box.scaled(mpp / self._overview.mpp).grown(1) & self._overview.box.grown(1)
        if not needed.area:
            abort(404)
        return to_jpeg(self._overview.crop(needed, fill=255).resampled(box, mpp).values)

    @cached_property
    def _overview(self) -> Raster:
        assert self.result.maps
        pixels, box = from_jpeg(self.result.maps.overview), self.result.maps.box
        factor = pixels.shape[1] // box.width
        return Raster(pixels, box.scaled(factor), MAP_MPP / factor)


def _find_slide(result: Result, elsewhere: Path | None) -> Slide:
    assert result.slide
    path = Path(result.path)
    if not path.exists() and elsewhere:
        namesakes = [Path(parent, path.name) for parent, _, names in os.walk(elsewhere) if path.name in names]
        path = namesakes[0] if len(namesakes) == 1 else path
    if not path.exists():
        raise GleasonError(f"The slide is no longer at {path}. Put it back, or start the viewer with --slides FOLDER")
    slide = open_slide(path, result.slide.given_mpp)
    if (slide.width, slide.height) != (result.slide.width, result.slide.height):
        slide.source.close()
        raise GleasonError(f"The slide at {path} is not the one that was graded. Grade it again")
    return slide


class OpenCohort:
    def __init__(self, out: Path, slides: Path | None) -> None:
        if not (out / SUMMARY).is_file():
            raise UsageError(f"{out} has no {SUMMARY}; give a folder that `gleason grade` wrote")
        self.out = out
        self.writing = threading.Lock()
        self._slides = slides
        self._rows: dict[str, Row] = {}
        self._rows_stamp = 0
        self._open: LRUCache[str, ShownSlide] = LRUCache(_OPEN_SLIDES)
        self._opening = threading.Lock()
        self._refresh()

    def worklist(self) -> list[dict[str, object]]:
        self._refresh()
        return [
            {name: row[name] for name in ("folder", "core", "status", "review", "reviewed_score")}
            | {
                "title": row_title(row),
                "verdict": row_verdict(row),
                "who": " ".join(dict.fromkeys(filter(None, (row["patient"], row["case"], row["part"])))),
                "needs_review": row["needs_review"].lower() == "true",
            }
            for row in self._rows.values()
        ]

    def listed(self, folder: str) -> str:
        """Nothing is served but what the summary lists."""
        return folder if folder in self._rows else abort(404)

    def open(self, folder: str, *, afresh: bool = False) -> ShownSlide:
        """With `afresh`, notice a regrade, or a slide that has come back or gone."""
        path = self.out / self.listed(folder)
        with self._opening:
            known = self._open.get(folder)
            if not known or (
                afresh
                and (known.problem or known.stamp != _stamp(path / RESULT) or not Path(known.result.path).exists())
            ):
                known = self._open[folder] = ShownSlide(path, self._slides)
            return known

    def _refresh(self) -> None:
        if (stamp := _stamp(self.out / SUMMARY)) != self._rows_stamp:
            self._rows, self._rows_stamp = {row["folder"]: row for row in read_summary(self.out)}, stamp


def _stamp(path: Path) -> int:
    return path.stat().st_mtime_ns if path.exists() else 0
