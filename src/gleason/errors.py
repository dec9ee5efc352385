"""Errors meant for users. Each message names the cause and, where there is one, the remedy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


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


def explain(error: "ValidationError") -> str:
    """Pydantic's complaints as one line."""
    return "; ".join(
        ": ".join(filter(None, [".".join(map(str, fault["loc"])), fault["msg"].removeprefix("Value error, ")]))
        for fault in error.errors()
    )
