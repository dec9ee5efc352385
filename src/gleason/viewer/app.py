"""The viewer's routes, and the guards round them."""

import logging
from pathlib import Path

from flask import Flask, Response, abort, jsonify, request, send_from_directory
from pydantic import ValidationError
from werkzeug import serving
from xstatic.pkg import leaflet

from gleason.cohort import export_reviews, save_review
from gleason.errors import GleasonError, explain
from gleason.files import StrPath
from gleason.report.pages import TEMPLATES
from gleason.report.shading import heat_map, uncertainty_map
from gleason.results import Corrections, load_review
from gleason.results.storage import REPORT, THUMBNAIL
from gleason.viewer.cohort import OpenCohort
from gleason.viewer.layers import MAX_ZOOM, describe_result, describe_review

_EXPORT = "reviewed.csv"
_HEADERS = {
    "Cache-Control": "no-store",  # slides are patient data, and a regrade changes them
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "X-Frame-Options": "DENY",
}


def make_server(out: StrPath, port: int = 0, slides: StrPath | None = None) -> serving.BaseWSGIServer:
    """A server on the loopback address; call its `serve_forever`. Port 0 takes any free one."""
    logging.getLogger("werkzeug").setLevel(logging.WARNING)
    return serving.make_server("127.0.0.1", port, make_app(out, slides), threaded=True)


def make_app(out: StrPath, slides: StrPath | None = None) -> Flask:
    """`slides` is a folder to look in for slides that have moved since they were graded."""
    cohort = OpenCohort(Path(out).absolute(), None if slides is None else Path(slides))
    app = Flask(__name__)
    # A foreign Host header is how another site would reach us, by pointing its own name at this address.
    app.config.update(TRUSTED_HOSTS=["127.0.0.1", "localhost"], MAX_CONTENT_LENGTH=4 << 20)
    _add_guards(app)
    _add_files(app, cohort)
    _add_api(app, cohort)
    return app


def _add_guards(app: Flask) -> None:
    @app.before_request
    def refuse_other_sites() -> None:
        own = request.host_url.rstrip("/")
        is_foreign = (request.origin or own) != own or request.headers.get("Sec-Fetch-Site") in (
            "cross-site",
            "same-site",
        )
        # A form on another site cannot send JSON, and its scripts may not without our leave.
        if request.method not in ("GET", "HEAD") and (is_foreign or not request.is_json):
            abort(403)

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(_HEADERS)
        if request.endpoint != "report":  # which has its own policy
            response.headers["Content-Security-Policy"] = "default-src 'self'; img-src 'self' data:"
        return response

    @app.errorhandler(GleasonError)
    @app.errorhandler(OSError)
    @app.errorhandler(ValidationError)
    def explain_error(error: Exception) -> tuple[Response, int]:
        message = explain(error) if isinstance(error, ValidationError) else str(error)
        return jsonify(error=message), 500 if isinstance(error, OSError) else 400


def _add_files(app: Flask, cohort: OpenCohort) -> None:
    @app.get("/")
    def page() -> Response:
        return app.send_static_file("index.html")

    @app.get("/style.css")
    def shared_style() -> Response:
        return send_from_directory(TEMPLATES, "style.css")

    @app.get("/leaflet/<any('leaflet.js', 'leaflet.css'):name>")
    def leaflet_file(name: str) -> Response:
        return send_from_directory(leaflet.BASE_DIR, name)

    @app.get("/thumbnails/<path:folder>")
    def thumbnail(folder: str) -> Response:
        return send_from_directory(cohort.out, f"{cohort.listed(folder)}/{THUMBNAIL}")

    @app.get("/reports/<path:folder>")
    def report(folder: str) -> Response:
        return send_from_directory(cohort.out, f"{cohort.listed(folder)}/{REPORT}")

    @app.get(f"/tiles/<int(max={MAX_ZOOM}):zoom>/<int(max=999999):column>/<int(max=999999):row>/<path:folder>")
    def tile(zoom: int, column: int, row: int, folder: str) -> Response:
        return Response(cohort.open(folder).tile(zoom, column, row), mimetype="image/jpeg")

    @app.get("/<any(heat, uncertainty):kind>/<path:folder>")
    def shading(kind: str, folder: str) -> Response:
        result = cohort.open(folder).result
        maps = result.maps or abort(404)
        picture = heat_map(maps, result.classes) if kind == "heat" else uncertainty_map(maps)
        return Response(picture, mimetype="image/png")


def _add_api(app: Flask, cohort: OpenCohort) -> None:
    @app.get("/api/worklist")
    def worklist() -> Response:
        return jsonify(name=cohort.out.name, rows=cohort.worklist())

    @app.get("/api/results/<path:folder>")
    def result(folder: str) -> Response:
        shown = cohort.open(folder, afresh=True)
        review = describe_review(load_review(cohort.out, folder), shown.result)
        return jsonify(describe_result(shown.result) | {"review": review, "slide_problem": shown.problem})

    @app.put("/api/reviews/<path:folder>")
    def put_review(folder: str) -> Response | tuple[Response, int]:
        corrections = Corrections.model_validate_json(request.get_data())
        with cohort.writing:
            current = cohort.open(folder, afresh=True).result
            if request.headers.get("If-Match", current.digest) != current.digest:
                return jsonify(error="This slide was graded again while you had it open. Reload the page."), 412
            review = save_review(cohort.out, folder, corrections)
        return jsonify(describe_review(review, current))

    @app.post("/api/export")
    def export() -> Response:
        entries = export_reviews(cohort.out, cohort.out / _EXPORT)
        return jsonify(count=len(entries), path=str(cohort.out / _EXPORT))
