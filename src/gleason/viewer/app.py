"""The viewer as a web application, and what it answers when something goes wrong."""

from flask import Flask, Response, current_app, jsonify, request
from pydantic import ValidationError
from werkzeug.exceptions import HTTPException

from gleason.cohort import Cohort, ConflictError
from gleason.cohort.store import WriteError
from gleason.errors import GleasonError, explain
from gleason.files import StrPath
from gleason.viewer.access import Access
from gleason.viewer.api import api_routes
from gleason.viewer.files import file_routes
from gleason.viewer.slides import ShownSlides, as_sentence

_MAX_REQUEST_BYTES = 16 << 20


def make_app(
    out: StrPath, slides: StrPath | None = None, access: Access | None = None, *, blind: bool = False
) -> Flask:
    """`slides` is a folder to look in for slides that have moved since they were graded.

    With `blind`, a reader is shown neither the model nor the other readers until they have confirmed a slide.
    """
    cohort = Cohort.open(out, slides)
    shown = ShownSlides(cohort)
    app = Flask(__name__, static_folder=None)
    app.config.update(MAX_CONTENT_LENGTH=_MAX_REQUEST_BYTES, BLIND=blind)
    (access or Access()).guard(app)
    app.register_blueprint(file_routes(cohort, shown))
    app.register_blueprint(api_routes(cohort, shown), url_prefix="/api")
    app.register_error_handler(Exception, _explain_error)
    return app


def _explain_error(error: Exception) -> tuple[Response, int]:
    """The cause in our own words. A library's message goes to the terminal, never to the page."""
    if isinstance(error, HTTPException):
        message, status = error.description or error.name, error.code or 500
    elif isinstance(error, WriteError):  # the page tries again
        message, status = str(error), 500
    elif isinstance(error, GleasonError):
        message, status = str(error), 409 if isinstance(error, ConflictError) else 400
    elif isinstance(error, ValidationError):
        message, status = explain(error), 400
    elif isinstance(error, OSError) and error.strerror:
        message, status = f"a file cannot be read or written: {error.strerror.lower()}", 500
    else:
        current_app.logger.error("The request for %a failed", request.path, exc_info=error)
        message, status = "the viewer met an unexpected fault; its terminal has the details", 500
    if request.path.startswith("/api/"):
        return jsonify(error=as_sentence(message)), status
    return Response(as_sentence(message), mimetype="text/plain"), status
