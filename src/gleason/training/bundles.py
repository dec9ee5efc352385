"""Writing the bundle of any new model, with whatever it inherits from the bundle that it was made from."""

import shutil
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from gleason.datasets import Entry
from gleason.datasets.recognition import image_ids, images_among
from gleason.files import atomic
from gleason.models import Bundle, save_bundle
from gleason.models.card import Card, TrainingData
from gleason.results import ModelInfo
from gleason.training.recipe import NO_LICENCE


def write_bundle(
    folder: Path,
    files: Mapping[str, bytes],
    info: ModelInfo,
    *,
    licence: str,
    credit: str = "",
    seen: Sequence[Entry] = (),
    start: Bundle | None = None,
    **card: Any,
) -> Bundle:
    """`seen` are the images that the model was trained or calibrated on, and `card` the card's other fields."""
    # Whatever a recipe says, the licence of `start` stays.
    licence = _combined(start.card.licence if start else "", licence, " AND ") or NO_LICENCE
    fields = {"temperature": 1, "metrics": {}} | _card_fields(info) | card
    return save_bundle(folder, files, **fields, training_data=training_data(seen, credit, start), licence=licence)


def copy_bundle(
    source: Bundle, folder: Path, info: ModelInfo, new_files: Mapping[str, bytes] | None = None, **card: Any
) -> Bundle:
    """The network of `source`, with the thresholds and all else in `info`, and any other changes to its card."""
    files = {name: source.read(name) for name in source.card.checksums} | dict(new_files or {})
    for carried in source.folder.glob("encoder.cpu.*"):  # a pretrained one is large, and has a checksum file of its own
        with atomic(folder / carried.name) as scratch:
            shutil.copyfile(carried, scratch)
    return save_bundle(folder, files, **dict(source.card) | _card_fields(info) | card)


def training_data(entries: Sequence[Entry], credit: str, start: Bundle | None) -> TrainingData:
    """A model that started from another has seen that one's data too. An image that both have seen counts once."""
    before = start.card.training_data if start else TrainingData(images_by_site={}, images=[])
    images = image_ids(entries)
    known = images_among(images, set(before.images))
    sites = Counter(entry.site or "not stated" for entry in entries if entry not in known)
    sites.update(before.images_by_site)
    credit = _combined(before.credit, credit, " ")
    return TrainingData(images_by_site=sites, images=sorted({*before.images, *images.values()}), credit=credit)


def _card_fields(info: ModelInfo) -> dict[str, Any]:
    return {name: value for name, value in info if name in Card.model_fields} | {"classes": info.classes.names}


def _combined(inherited: str, own: str, separator: str) -> str:
    parts = [inherited] if own in inherited else [inherited, own]
    return separator.join(part for part in parts if part not in ("", NO_LICENCE))
