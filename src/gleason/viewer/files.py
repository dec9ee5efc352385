"""The routes that serve the page, pictures of slides, and the reports in the output folder."""

from pathlib import Path, PurePosixPath

from flask import Blueprint, Response, abort, request, send_from_directory
from xstatic.pkg import leaflet

from gleason.cohort import Cohort
from gleason.geometry import MAP_MPP, Box
from gleason.grading.corrections import as_reviewed, corrected
from gleason.pictures import to_jpeg
from gleason.report.case import case_file_stem
from gleason.report.pages import TEMPLATES
from gleason.report.shading import heat_map, uncertainty_map
from gleason.results.folder import REPORT, THUMBNAIL
from gleason.viewer.slides import MAX_ZOOM, TILE, ZOOM_0_MPP, ShownSlides, is_hidden, listed_row

_STATIC = Path(__file__).with_name("static")
# Spelled out, because Windows takes types from its registry, which may call a script plain text.
_TYPES = {
    ".css": "text/css",
    ".html": "text/html",
    ".jpg": "image/jpeg",
    ".js": "text/javascript",
    ".txt": "text/plain",
}
_CLOSE_UP_PIXELS, _CLOSE_UP_MPP = 256, 1.5
_PICTURE_SIDE = 480
_HIDDEN = "This shows the model's result, so it is hidden until you have confirmed your own reading."


def _send(folder: str | Path, name: str) -> Response:
    return send_from_directory(folder, name, mimetype=_TYPES.get(PurePosixPath(name).suffix) or abort(404))


def file_routes(cohort: Cohort, shown: ShownSlides) -> Blueprint:
    routes = Blueprint("files", __name__)

    @routes.get("/")
    @routes.get("/static/<name>")
    def page(name: str = "index.html") -> Response:
        return _send(TEMPLATES if name == "style.css" else _STATIC, name)

    @routes.get("/leaflet/<any('leaflet-src.esm.js', 'leaflet.css'):name>")
    def leaflet_file(name: str) -> Response:
        return _send(leaflet.BASE_DIR, name)

    @routes.get("/out/<path:name>")
    def stored_file(name: str) -> Response:
        """The pages that link to each other, at their own places."""
        folder, _, file = name.rpartition("/")
        rows = [row for row in cohort.rows if folder in (row.folder, row.slide_folder)]
        if not ((rows and file in (REPORT, THUMBNAIL)) or folder == "cases" or name == "index.html"):
            abort(404)
        if folder == "cases":
            rows = [row for row in cohort.rows if file.startswith(f"{case_file_stem(row.case_key)}.")]
        if any(map(is_hidden, rows or cohort.rows)):
            abort(403, _HIDDEN)
        return _send(cohort.out.absolute(), name)

    @routes.get(f"/tiles/<int(max={MAX_ZOOM}):zoom>/<int(max=999999):column>/<int(max=999999):row>/<path:folder>")
    def tile(zoom: int, column: int, row: int, folder: str) -> Response:
        pixels = shown.get(folder).read(Box(column * TILE, row * TILE, TILE, TILE), ZOOM_0_MPP / 2**zoom)
        return _jpeg(to_jpeg(pixels))

    @routes.get("/close-ups/<int(max=9999999):x>/<int(max=9999999):y>/<path:folder>")
    def close_up(x: int, y: int, folder: str) -> Response:
        """Round a point in level-0 pixels."""
        slide = shown.get(folder)
        column, row = (slide.result.slide or abort(404)).to_cells(x, y)
        centre = Box(round(column * MAP_MPP / _CLOSE_UP_MPP), round(row * MAP_MPP / _CLOSE_UP_MPP), 0, 0)
        return _jpeg(to_jpeg(slide.read(centre.grown(_CLOSE_UP_PIXELS // 2), _CLOSE_UP_MPP)))

    @routes.get("/<any(heat, uncertainty):kind>/<path:folder>")
    def shading(kind: str, folder: str) -> Response:
        if is_hidden(listed_row(cohort, folder)):
            abort(403, _HIDDEN)
        result = shown.get(folder).result
        maps = result.maps or abort(404)
        picture = heat_map(maps, result.classes) if kind == "heat" else uncertainty_map(maps)
        return Response(picture, mimetype="image/png")

    @routes.get("/pictures/<path:folder>")
    def picture(folder: str) -> Response:
        """The whole slide with its tumour tinted: as the reader named in `of` has it, or else as it counts."""
        is_blind, file = is_hidden(listed_row(cohort, folder)), cohort.review_file(folder)
        reading = file.reviews.reading_of(request.args["of"]) if "of" in request.args else None
        if is_blind:
            result = cohort.result(folder)
        else:
            result = corrected(file.basis_of(reading), reading) if reading else as_reviewed(file.whole_row())
        return _jpeg(result.picture(_PICTURE_SIDE, is_tinted=not is_blind)) if result.maps else abort(404)

    @routes.get("/arrays/<path:folder>")
    def array(folder: str) -> Response:
        """The whole microarray that a core belongs to."""
        listed_row(cohort, folder)
        return _jpeg((cohort.array(folder) or abort(404)).jpeg)

    return routes


def _jpeg(content: bytes) -> Response:
    return Response(content, mimetype="image/jpeg")
