"""The viewer as a web application, served on this computer at an address that outlasts a restart."""

import logging
import socket
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlencode

from flask import Flask, Response, current_app, jsonify, request
from pydantic import Field, ValidationError
from typer import get_app_dir
from werkzeug import serving
from werkzeug.exceptions import HTTPException

from gleason.cohort import Cohort, ConflictError
from gleason.cohort.store import WriteError
from gleason.errors import GleasonError, UsageError, explain
from gleason.files import StrPath, checksum, write_atomically
from gleason.records import Record
from gleason.results.result import as_sentence
from gleason.viewer.access import Access, new_token
from gleason.viewer.api import api_routes
from gleason.viewer.files import file_routes
from gleason.viewer.slides import ShownSlides

HOST = "127.0.0.1"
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


class _Address(Record):
    """Where a folder was last served. It is kept in the user's own settings, since others may read the folder."""

    port: int = Field(0, ge=0, le=65535)
    token: str = Field(default_factory=new_token, min_length=48)


class Server(serving.ThreadedWSGIServer):
    """It listens on the loopback address. Open its `address` in a browser, and call its `serve_forever`."""

    def __init__(self, app: Flask, access: Access, port: int) -> None:
        logging.getLogger("werkzeug").setLevel(logging.WARNING)
        # Bound here, because Werkzeug ends the whole process if the port is taken.
        try:
            listener = socket.create_server((HOST, port))
        except OSError as error:
            raise UsageError(f"port {port} is in use or not allowed; choose another, or leave it out") from error
        with listener:
            super().__init__(HOST, listener.getsockname()[1], app, fd=listener.fileno())
        self._access = access

    @property
    def address(self) -> str:
        return self._address_with(self._access.token)

    def single_use_address(self) -> str:
        """An address to start a browser with. Other users can read its command line, so this one works only once."""
        return self._address_with(self._access.single_use_token())

    def _address_with(self, token: str) -> str:
        query = f"?{urlencode({'token': token})}" if self._access.token else ""
        return f"http://{HOST}:{self.port}/{query}"


def make_server(
    out: StrPath, port: int = 0, slides: StrPath | None = None, *, token: str | None = None, blind: bool = False
) -> Server:
    """A server that answers only a browser that has opened its `address`. Port 0 takes any free one.

    The address holds `token`, or else a new random one. An empty `token` lets in every user of this computer.
    """
    access = Access(new_token() if token is None else token)
    return Server(make_app(out, slides, access, blind=blind), access, port)


def resume_server(out: Path, port: int, slides: Path | None, *, with_token: bool, blind: bool = False) -> Server:
    """A server with the folder's last token, and with its last port if `port` is 0, so that open tabs carry on."""
    path = Path(get_app_dir("gleason"), "viewer", f"{checksum(out.resolve().as_uri())[:16]}.json")
    try:
        last = _Address.model_validate_json(path.read_bytes())
    except (OSError, ValidationError):
        last = _Address()
    access = Access(last.token if with_token else "")
    app = make_app(out, slides, access, blind=blind)
    try:
        server = Server(app, access, port or last.port)
    except UsageError:
        if port:
            raise
        server = Server(app, access, 0)
    with suppress(OSError):  # without a writable home, each start has a new address
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, _Address(port=server.port, token=last.token).model_dump_json())
    return server
