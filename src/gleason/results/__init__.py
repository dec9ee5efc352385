"""An examination, the result that is made of it, its reviews, and their storage and exports."""

from gleason.results.array import ArrayPicture
from gleason.results.corrections import Corrections
from gleason.results.examination import CloseUp, Examination
from gleason.results.findings import Core, Findings, Focus, Measurements, Nodule, ReviewReason
from gleason.results.maps import Maps
from gleason.results.provenance import ModelInfo, Settings, SlideInfo
from gleason.results.result import NOTICE, Result
from gleason.results.review import Review, Reviews
from gleason.results.review_files import load_review
from gleason.results.row import Row
from gleason.results.storage import load_result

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
    "load_result",
    "load_review",
]
