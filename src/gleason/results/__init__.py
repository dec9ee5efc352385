"""The Result, its reviews, and their storage and exports."""

from gleason.results.maps import ArrayPicture, Maps
from gleason.results.result import NOTICE, Core, Findings, Focus, Measurements, ModelInfo, Result, Settings, SlideInfo
from gleason.results.review import Corrections, Review
from gleason.results.storage import load_result, load_review

__all__ = [
    "NOTICE",
    "ArrayPicture",
    "Core",
    "Corrections",
    "Findings",
    "Focus",
    "Maps",
    "Measurements",
    "ModelInfo",
    "Result",
    "Review",
    "Settings",
    "SlideInfo",
    "load_result",
    "load_review",
]
