"""Finding the feature file of each row of a manifest, or making it."""

import logging
from collections import defaultdict
from collections.abc import Container, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from gleason.datasets import Entry, scored_groups
from gleason.datasets.entry import GROUP_LEVELS
from gleason.errors import SlideError, UsageError, listing
from gleason.features.encoders import Encoder
from gleason.features.files import feature_files, is_feature_file, may_be_of, read_features, read_origin
from gleason.running.embedding import embed_slides, slide_names
from gleason.running.inputs import Input
from gleason.running.runner import Runner
from gleason.scoring import BENIGN_SCORE
from gleason.slides import files_by_slide, open_slide
from gleason.slides.formats import names_of
from gleason.threads import OnCount, map_in_threads, usable_cpus

_log = logging.getLogger(__name__)


def make_features(entries: Sequence[Entry], folder: Path, encoder: Encoder, on_slide: OnCount) -> dict[Entry, Entry]:
    """For each row that could be embedded, the same row with its feature file as its image."""
    slides = [entry for entry in entries if not is_feature_file(entry.image)]
    files_of = files_by_slide(entry.image for entry in slides)
    inputs = [Input(entry, files_of[entry.image]) for entry in slides]
    found, failures = {entry: entry for entry in entries if is_feature_file(entry.image)}, {}
    for entry, outcome in zip(slides, embed_slides(inputs, folder, encoder, Runner(), on_slide), strict=True):
        if outcome.path:
            found[entry] = _with_features(entry, outcome.path)
        else:
            failures[entry] = outcome.failure
    return usable_rows(entries, found, failures)


def find_features(entries: Sequence[Entry], folder: Path, on_slide: OnCount) -> dict[Entry, Entry]:
    """For each row that has a feature file in or below `folder`, the same row with that file as its image.

    A file belongs to the slide of its name. Our own must also match the slide's content, if the slide is there.
    """
    by_name: dict[str, list[Path]] = defaultdict(list)
    for path in feature_files(folder):
        for name in slide_names(path):
            by_name[name].append(path)
    if not by_name:
        raise UsageError(f"there is no feature file (.h5) in {folder}")
    files_of = files_by_slide(entry.image for entry in entries if entry.image.exists())

    def find(entry: Entry) -> Entry | None:
        if is_feature_file(entry.image) and entry.image.exists():
            return entry
        paths = next((by_name[name] for name in names_of(entry.image) if name in by_name), [])
        if entry.image in files_of:
            paths = [path for path in paths if may_be_of(path, files_of[entry.image])]
        if len(paths) > 1:
            raise UsageError(
                f"both {paths[0]} and {paths[1]} may be the features of {entry.image}; "
                "give --features the folder of one encoder, or name each row's .h5 file as its image"
            )
        return _with_features(entry, paths[0]) if paths else None

    rows = dict(zip(entries, map_in_threads(find, entries, usable_cpus(), on_slide), strict=True))
    found = {entry: row for entry, row in rows.items() if row}
    _require_own_files(found)
    missing = {entry: f"{folder} holds no features of it" for entry in entries if entry not in found}
    return usable_rows(entries, found, missing)


def usable_rows(entries: Sequence[Entry], found: dict[Entry, Entry], causes: dict[Entry, str]) -> dict[Entry, Entry]:
    """`found` without the files that cannot be learnt from. Warns of those, and of the `causes` of the other rows."""
    faults = dict(zip(found, map_in_threads(_fault_of, list(found.values()), usable_cpus()), strict=True))
    if causes := causes | {entry: fault for entry, fault in faults.items() if fault}:
        lines = [f"{entry.image}: {cause}" for entry, cause in causes.items()]
        _log.warning("%s", listing(f"{len(lines)} rows are left out:", lines))
    kept = without_partial_groups(entries, found.keys() - causes.keys())
    return {new: replace(found[old], part_score=new.part_score, case_score=new.case_score) for old, new in kept.items()}


def _fault_of(row: Entry) -> str:
    try:
        return "" if len(read_features(row.image, row.mpp).features) else "its feature file has no tiles"
    except SlideError as error:
        return str(error)


def without_partial_groups(entries: Sequence[Entry], found: Container[Entry]) -> dict[Entry, Entry]:
    """For each that was `found`, the same row without the score of a part or case whose cancer may be missing."""
    dropped: dict[Entry, dict[str, Any]] = defaultdict(dict)
    for level in GROUP_LEVELS:
        for group in scored_groups(entries, level):
            is_partial = any(entry not in found and entry.score != BENIGN_SCORE for entry in group.entries)
            if is_partial and group.score != BENIGN_SCORE:
                cause = "its cancer may be on a slide that is left out"
                _log.warning("The score of %s %s is not used, since %s.", level, group.name, cause)
                for entry in group.entries:
                    dropped[entry][f"{level}_score"] = None
    return {entry: replace(entry, **dropped[entry]) for entry in entries if entry in found}


def _with_features(entry: Entry, path: Path) -> Entry:
    """Another tool's file does not state its slide's scale, so that is taken from the slide if it is there."""
    mpp = entry.mpp
    with suppress(SlideError):
        if mpp is None and entry.image.exists() and read_origin(path) is None:
            with open_slide(entry.image) as slide:
                mpp = slide.scale.x
    return replace(entry, image=path, masks=(), mpp=mpp)


def _require_own_files(found: dict[Entry, Entry]) -> None:
    """Slides of one name in different folders must not take each other's features."""
    owners: dict[Path, Entry] = {}
    for entry, row in found.items():
        other = owners.setdefault(row.image, entry)
        are_copies = entry.twin_group and entry.twin_group == other.twin_group
        if other.image != entry.image and not are_copies:
            raise UsageError(
                f"{other.image} and {entry.image} share a name, so it is not known whose features {row.image} holds; "
                "name each row's .h5 file as its image"
            )
