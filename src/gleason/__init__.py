"""Gleason grading of prostate H&E slides and tissue microarrays. For research, not for diagnosis."""

from importlib import import_module
from typing import TYPE_CHECKING

from gleason.version import __version__ as __version__

if TYPE_CHECKING:
    from gleason.cohort.run import grade_cohort as grade_cohort
    from gleason.cohort.saving import save_result as save_result
    from gleason.cohort.single import grade as grade
    from gleason.cohort.single import tile_features as tile_features
    from gleason.cohort.storage import load_result as load_result
    from gleason.errors import GleasonError as GleasonError
    from gleason.evaluation import evaluate as evaluate
    from gleason.grading import examine as examine
    from gleason.grading import interpret as interpret
    from gleason.models import load_model as load_model
    from gleason.results import Result as Result
    from gleason.results import Settings as Settings
    from gleason.slides import open_slide as open_slide
    from gleason.training.run import train as train

# Resolved on first use, so that `gleason --help` does not wait for the numerical libraries.
_HOMES = {
    "GleasonError": "errors",
    "Result": "results",
    "Settings": "results",
    "evaluate": "evaluation",
    "examine": "grading",
    "grade": "cohort.single",
    "grade_cohort": "cohort.run",
    "interpret": "grading",
    "load_model": "models",
    "load_result": "cohort.storage",
    "open_slide": "slides",
    "save_result": "cohort.saving",
    "tile_features": "cohort.single",
    "train": "training.run",
}


def __getattr__(name: str) -> object:
    if name not in _HOMES:
        raise AttributeError(f"module 'gleason' has no attribute {name!r}")
    return getattr(import_module(f"gleason.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return [*_HOMES, "__version__"]
