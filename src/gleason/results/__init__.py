"""The records of an examination, of the result that is made of it, and of its reviews. Nothing here touches a file."""

from importlib import import_module
from typing import Any

from gleason.results.corrections import Corrections
from gleason.results.examination import ArrayPicture, CloseUp, Examination
from gleason.results.findings import Core, Findings, Focus, Measurements, Nodule, ReviewReason
from gleason.results.maps import Maps
from gleason.results.provenance import ModelInfo, Settings, SlideInfo
from gleason.results.result import NOTICE, Result
from gleason.results.review import Review, Reviews
from gleason.results.row import Row

__all__ = [
    "NOTICE",
    "ArrayPicture",
    "CloseUp",
    "Core",
    "Corrections",
    "Examination",
    "Findings",
    "Focus",
    "Maps",
    "Measurements",
    "ModelInfo",
    "Nodule",
    "Result",
    "Review",
    "ReviewReason",
    "Reviews",
    "Row",
    "Settings",
    "SlideInfo",
]


def __getattr__(name: str) -> Any:
    """The manual names `load_review` by this package. It reads files, so it lives in `cohort`."""
    if name != "load_review":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return import_module("gleason.cohort.reviews").load_review
