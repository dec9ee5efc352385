"""Reading and changing reviews, in `reviews/SLIDE.json`, or for a microarray `reviews/SLIDE/B7-x1200-y3400.json`.

A core's file is found by the place in its name, since a corrected map may give the same tissue another name.
Beside each file, a folder holds a copy of every result that its reviews were made on.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from gleason.cohort.migrations.reviews import upgraded_reviews
from gleason.cohort.storage import fault_in, is_stored, load_record, reading
from gleason.errors import GleasonError
from gleason.files import StrPath, names_in, write_atomically
from gleason.results import Review, Reviews
from gleason.results.folder import FAILED, FROZEN, RECORD, REVIEWS
from gleason.results.slide_record import Position, SlideRecord

_PLACE = re.compile(r"-x(-?\d+)-y(-?\d+)\.json$")
_NO_SLIDE = re.compile(rf"^\.|({re.escape(FROZEN)}|\.damaged-\d+)$")


def reviewed_slides(out: Path) -> set[str]:
    """The names of the slides' folders that have reviews, whether or not those folders are still there."""
    names = (name.removesuffix(".json") for name in names_in(out / REVIEWS))
    return {name for name in names if not _NO_SLIDE.search(name)}


def review_files(out: Path, slide: str) -> list[Path]:
    """The files that hold reviews of a slide or its cores. Scratch files and damaged ones have a further dot."""
    whole, cores = out / REVIEWS / f"{slide}.json", out / REVIEWS / slide
    files = [whole] if whole.exists() else []
    return files + [cores / name for name in names_in(cores) if name.endswith(".json") and name.count(".") == 1]


def review_path(out: Path, slide: str, position: Position | None, existing: list[Path]) -> Path:
    """The file for the reviews of a slide or of one of its cores, given the slide's `review_files`."""
    if position is None:
        return out / REVIEWS / f"{slide}.json"
    for path in existing:
        if (place := _PLACE.search(path.name)) and position.holds(int(place[1]), int(place[2])):
            return path
    x, y, _ = position.circle
    return out / REVIEWS / slide / f"{position.name}-x{round(x)}-y{round(y)}.json"


def read_reviews(path: Path) -> Reviews:
    """The reviews in a file, or none if there is no such file."""
    if not is_stored(path):
        return Reviews()
    with reading(path) as fields:
        return upgraded_reviews(fields, path)


def reviews_or_none(out: Path, path: Path, record: SlideRecord) -> tuple[Reviews, str]:
    """The reviews in a file, or else no reviews and the fault."""
    try:
        reviews = read_reviews(path)
    except GleasonError as error:
        return Reviews(), f"Its review is left out: {fault_in(out, error)}."
    if reviews.content and record.content and reviews.content != record.content:
        return Reviews(), f"Its review is left out: {path.relative_to(out).as_posix()} is of another slide."
    return reviews, ""


def write_reviews(path: Path, reviews: Reviews) -> None:
    write_atomically(path, reviews.model_dump_json(), durable=True)


def load_review(out: StrPath, folder: str) -> Review | None:
    """The confirmed review of the result in `folder`, as the summary names it, or else its draft, or None."""
    out, folder = Path(out), PurePath(folder).as_posix()
    slide, _, inner = folder.partition("/")
    if not is_stored(out / slide / RECORD):
        return read_reviews(out / REVIEWS / f"{folder}.json").current
    position = load_record(out / slide).position(inner)
    if inner not in ("", FAILED) and position is None:
        return None
    return read_reviews(review_path(out, slide, position, review_files(out, slide))).current


def reviewed_ids(out: Path, slide: str) -> Iterator[str]:
    """The content of the slide that the reviews under this name were made on or, if that was not read, its sample."""
    for file in review_files(out, slide):
        with suppress(GleasonError):
            reviews = read_reviews(file)
            yield reviews.content or reviews.sample


def pass_on_reviews(out: Path, deleted: Iterable[str], unreviewed: dict[str, SlideRecord]) -> list[str]:
    """Reviews outlast their slide's folder. Move each to a slide of the same content, and return the names of those."""
    waiting = {each: name for name in sorted(deleted) for each in reviewed_ids(out, name) if each}
    taken = []
    for name, record in sorted(unreviewed.items()) if waiting else ():
        if earlier := waiting.pop(record.content, None) or waiting.pop(record.sample, None):
            for file in review_files(out, earlier):
                file.touch()  # so that the report, which is now older, is written again
            for suffix in (FROZEN, "", ".json"):
                with suppress(FileNotFoundError):
                    (out / REVIEWS / f"{earlier}{suffix}").rename(out / REVIEWS / f"{name}{suffix}")
            taken.append(name)
    return taken
