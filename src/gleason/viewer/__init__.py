"""A local web app for reviewing a cohort. It works offline, and answers only its own page on this computer."""

from gleason.viewer.server import make_app, make_server

__all__ = ["make_app", "make_server"]
