"""Reading a slide's folder: its record and its results. Nothing here writes, or finishes what a writer began."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from pydantic_core import from_json

from gleason.cohort.migrations.results import upgraded_maps, upgraded_record, upgraded_result
from gleason.errors import GleasonError
from gleason.files import StrPath, as_text, read_committed
from gleason.geometry import Box
from gleason.records import FORMAT
from gleason.results import ArrayPicture, Maps, ModelInfo, Result, Settings
from gleason.results.folder import ARRAY, MAPS, RECORD, RESULT
from gleason.results.result import Status
from gleason.results.slide_record import SlideRecord

_NOT_REACHED = "it is not graded yet: its run is still going, or was stopped and must be run again"


class LaterFormatError(GleasonError):
    """A file was written by a later release."""


def load_result(folder: StrPath, *, with_maps: bool = True) -> Result:
    """The result stored in `folder`. In a cohort, it has its slide's present path and patient."""
    folder = Path(folder)
    top = next((each for each in (folder.parent, folder) if is_stored(each / RECORD)), None)
    if top is None:
        return read_result(folder, with_maps=with_maps)
    return result_of(load_record(top), folder, with_maps=with_maps)


def result_of(record: SlideRecord, folder: Path, *, with_maps: bool = False) -> Result:
    if record.is_pending:
        return stand_in(record, "pending", _NOT_REACHED)
    return record.identify(read_result(folder, with_maps=with_maps))


def result_or_stand_in(out: Path, folder: str, record: SlideRecord) -> tuple[Result, str]:
    """A stored result without its maps, or else a failed one and the fault, so that the slide stays in its case."""
    try:
        return result_of(record, out / folder), ""
    except GleasonError as error:
        return stand_in(record, "failed", core=folder.partition("/")[2]), f"Grade it again: {fault_in(out, error)}."


def stand_in(record: SlideRecord, status: Status, cause: str = "", core: str = "") -> Result:
    """For a slide, or one of its cores, of which no result can be read."""
    position = record.position(core)
    place = {"core": core, "core_circle": position.circle} if position else {}
    settings = Settings(specimen="tma" if position else record.specimen or "biopsy")
    return record.identify(Result.blank(record.image, status, cause, model=ModelInfo(), settings=settings, **place))


def fault_in(out: Path, error: GleasonError) -> str:
    """An error's message, with paths from `out` on."""
    return as_text(str(error).replace(f"{out}{os.sep}", ""))


def read_result(folder: Path, *, with_maps: bool = False) -> Result:
    """The result in `folder`, with the path and patient that it was stored with."""
    with reading(folder / RESULT) as fields:
        result = Result.model_validate(upgraded_result(fields))
    if not with_maps or not result.slide or (result.status != "graded" and not is_stored(folder / MAPS)):
        return result
    with _arrays(folder / MAPS) as stored:
        maps = Maps.from_arrays(upgraded_maps(stored, result), result.image, result.slide, result.model)
    return result.model_copy(update={"maps": maps})


def load_record(folder: Path) -> SlideRecord:
    with reading(folder / RECORD) as fields:
        return SlideRecord.model_validate(upgraded_record(fields))


def load_array(folder: Path) -> ArrayPicture | None:
    """The picture of the microarray in `folder`, if one is stored there."""
    if not is_stored(folder / ARRAY):
        return None
    with _arrays(folder / ARRAY) as stored:
        return ArrayPicture(Box(*stored["box"].tolist()), stored["jpeg"].tobytes(), stored["warning"].item())


def is_stored(path: Path) -> bool:
    try:
        read_committed(path)
    except OSError as error:
        return not isinstance(error, FileNotFoundError | NotADirectoryError)  # reading it will say what is wrong
    return True


@contextmanager
def reading(path: Path) -> Iterator[dict[str, Any]]:
    """Yield the fields of a stored JSON file. A fault in reading it, or in the block, becomes a GleasonError."""
    try:
        fields = from_json(read_committed(path))
        if (version := fields["format_version"]) > FORMAT:
            raise LaterFormatError(f"{path} has format version {version}: it needs a later release of gleason")
        yield fields
    except OSError as error:
        raise GleasonError(f"{path} cannot be read: {error.strerror}") from error
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise GleasonError(f"{path} is damaged") from error


@contextmanager
def _arrays(path: Path) -> Iterator[Any]:
    try:
        with np.load(io.BytesIO(read_committed(path))) as stored:
            yield stored
    except MemoryError:
        raise
    except Exception as error:  # zipfile and numpy raise a dozen kinds between them
        raise GleasonError(f"{path} is missing or damaged; grade the slide again") from error
