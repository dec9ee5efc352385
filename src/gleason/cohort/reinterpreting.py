"""New results from a slide's stored examinations, for other settings or thresholds, without its pixels."""

from dataclasses import replace
from pathlib import Path

from gleason.errors import GleasonError
from gleason.grading import Graded, interpret
from gleason.models import Model
from gleason.results import ModelInfo, Result, Settings
from gleason.results.slide_record import SlideRecord
from gleason.results.storage import load_array, read_result


def reinterpreted(folder: Path, record: SlideRecord, model: Model, settings: Settings) -> Graded | None:
    """None if a stored result is damaged, missing or failed, so that the slide must be examined again."""
    try:
        stored = [read_result(folder / name, with_maps=True) for name in record.inner_folders]
        picture = load_array(folder)
    except GleasonError:
        return None
    if any(result.status == "failed" for result in stored) or (record.positions and picture is None):
        return None
    patients = {position.name: position.patient for position in record.positions}
    results = [_again(result, model.info, settings) for result in stored]
    return Graded([each.model_copy(update={"patient": patients.get(each.core, "")}) for each in results], picture)


def _again(stored: Result, model: ModelInfo, settings: Settings) -> Result:
    if stored.maps is None:  # no tissue, or none that any settings could grade
        return stored.model_copy(update={"model": model, "settings": settings})
    result = interpret(replace(stored.maps.examination, model=model), settings)
    return result.model_copy(update={"core": stored.core, "core_circle": stored.core_circle})
