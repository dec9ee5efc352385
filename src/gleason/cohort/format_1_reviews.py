"""Bringing reviews of format 1, which were kept by a result's path, to the slides that they were made on."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime
from pathlib import Path

from gleason.errors import GleasonError
from gleason.files import checksum, stage_removal, unused_name, write_atomically
from gleason.grading.corrections import with_outlines
from gleason.results import Review, format_1
from gleason.results.review_files import review_files, review_path, write_reviews
from gleason.results.slide_record import Position, SlideRecord
from gleason.results.storage import FAILED, read_result, reading


def stage_reviews(out: Path, staging: Path, records: Mapping[str, SlideRecord], counted_in: Mapping[str, str]) -> None:
    """Stage a file of format 2 for each slide or core that has reviews of format 1, in place of those.

    `counted_in` gives, for each folder in `records`, the one that counts for its slide.
    """
    by_sample = {records[name].sample: name for name in counted_in.values()}
    gathered: dict[Path, dict[datetime, Review]] = defaultdict(dict)
    targets: dict[str, list[Path]] = defaultdict(list)
    samples, replaced = {}, set()
    for name, record in records.items():
        for file in review_files(out, name):
            core = file.stem if file.parent.name == name and file.stem != FAILED else ""
            position, made = _position(out, name, core), _reviews_in(file)
            if not made or (core and position is None):  # it stays as it is, and its slide is flagged
                continue
            replaced.add(file)
            for sample, review in made:
                if sample in ("", record.sample) or not record.sample:
                    slide = counted_in[name]
                else:  # its slide was replaced by another of the same name
                    slide = by_sample.get(sample) or f"{name.rpartition('-')[0]}-{checksum(sample)[:8]}"
                target = review_path(out, slide, position, targets[slide])
                targets[slide].append(target)
                samples[target] = sample or record.sample
                outlined = _with_outlines(review, out / name / core)
                # A review that was handed on to a moved slide is in two files.
                if review.saved_at not in gathered[target] or outlined.outlines:
                    gathered[target][review.saved_at] = outlined

    for target, reviews in gathered.items():
        if target.exists() and target not in replaced:
            write_atomically(staging / unused_name(target, "damaged").relative_to(out), target.read_bytes())
        saved = format_1.saved_in_turn(reviews.values()).model_copy(update={"sample": samples[target]})
        write_reviews(staging / target.relative_to(out), saved)
    for file in replaced - gathered.keys():
        stage_removal(staging / file.relative_to(out))


def _position(out: Path, name: str, core: str) -> Position | None:
    with suppress(GleasonError):
        if core and (result := read_result(out / name / core)).core_circle:
            return Position.of(result)
    return None


def _reviews_in(file: Path) -> list[tuple[str, Review]]:
    """Empty if the file is damaged, or not of format 1."""
    with suppress(GleasonError), reading(file) as fields:
        if fields["format_version"] == 1:
            return format_1.reviews_in(fields)
    return []


def _with_outlines(review: Review, folder: Path) -> Review:
    """With outlines in place of the numbers of foci and cores, if the result that was reviewed is still in `folder`."""
    if review.focus_classes or review.excluded_cores:
        with suppress(GleasonError):
            if review.is_for(result := read_result(folder, with_maps=True)):
                return with_outlines(result, review)
    return review
