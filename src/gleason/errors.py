"""Errors meant for users. Each message names the cause and, where there is one, the remedy."""

import errno
import logging
import os
import re
import traceback
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError

_log = logging.getLogger(__name__)

_LINES_LISTED = 50


class GleasonError(Exception):
    """Base of every error that bad input can cause."""


class UsageError(GleasonError):
    """The call itself is wrong: an option, a path or a recipe."""


class TableError(UsageError):
    """A manifest or another table cannot be understood."""


class BundleError(UsageError):
    """A model bundle is missing, damaged or from a later release."""


class SlideError(GleasonError):
    """An image or a mask cannot be read."""


class ScaleError(SlideError):
    """An image has no believable physical scale."""


class NotGradableError(GleasonError):
    """An image is readable, but is not something that the model can grade."""


class RefusedModelError(GleasonError):
    """A new model is no better than chance, or worse than the one that it started from."""

    def __str__(self) -> str:
        return f"no model was written, since {super().__str__()}"


def listing(heading: str, lines: Sequence[str]) -> str:
    """A message with the first of `lines` under its heading."""
    more = [f"and {len(lines) - _LINES_LISTED} more"] if len(lines) > _LINES_LISTED else []
    return "\n  ".join([heading, *lines[:_LINES_LISTED], *more])


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 5400 else f"{seconds / 3600:.1f} h"


def install_command(extra: str) -> str:
    """It names the extra's own packages: the user may not have the repository, and pip cannot fetch gleason by name."""
    from importlib.metadata import distributions  # slow to load

    listed = (line.partition(";") for own in distributions(name="gleason") for line in own.requires or ())
    packages = [package.strip() for package, _, marker in listed if extra in re.findall(r"\w+", marker)]
    # Only a checkout that was never installed has no list.
    return "pip install " + " ".join(f'"{package}"' for package in dict.fromkeys(packages or [f".[{extra}]"]))


def explain(error: "ValidationError") -> str:
    """Pydantic's complaints as one line."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
        for fault in error.errors()
    )


def cause_of(error: Exception) -> str:
    """An error in words for a page or table. A library's own words go to the log instead."""
    if isinstance(error, GleasonError):
        return str(error)
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:  # and not a library's own
        cause = os.strerror(error.errno)
        return f"{cause}: {Path(error.filename).name}" if isinstance(error.filename, str) else cause
    places = [f"{Path(frame.filename).name}:{frame.lineno}" for frame in traceback.extract_tb(error.__traceback__)]
    _log.warning("An unexpected error, for a bug report: %s: %s (%s)", type(error).__name__, error, " > ".join(places))
    return "an unexpected error in gleason stopped it; the terminal that ran it has the details"
