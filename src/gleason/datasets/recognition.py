"""The ids by which a card or a round remembers images and patients, however they are named or typed later."""

import os
from collections.abc import Container, Mapping, Sequence
from pathlib import Path

from gleason.datasets.entry import Entry
from gleason.datasets.ids import skeleton
from gleason.files import checksum, content_id, sampled_id
from gleason.slides import files_by_slide

_BLANK_BYTES, _BLANK_VALUES = 1 << 16, 8  # one colour, in up to 16 bits, with the padding of its rows


def image_ids(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Of the images that are there. A slide of several files has one id, whichever of them is named."""
    files_of = files_by_slide(entry.image for entry in entries)
    return {entry: _slide_id(files_of[entry.image]) for entry in entries if files_of[entry.image][0].is_file()}


def images_among(images: Mapping[Entry, str], ids: Container[str]) -> dict[Entry, str]:
    """Those of the `image_ids` that `ids` holds. Older cards hold a sample of whichever file was named."""
    return {
        entry: image_id
        for entry, image_id in images.items()
        if image_id in ids or (entry.image.is_file() and sampled_id(entry.image) in ids)
    }


def patient_ids(patient: str) -> set[str]:
    """Hashes of a patient's id as it is typed, and without what a spreadsheet or a typist may change."""
    return {checksum(spelling)[:16] for spelling in (patient, skeleton(patient)) if spelling}


def _slide_id(files: Sequence[Path]) -> str:
    """Slides that are stored uncompressed, and are blank where they are sampled, must be read whole."""
    largest = max(files, key=os.path.getsize)
    with largest.open("rb") as file:
        file.seek(largest.stat().st_size // 2)
        is_blank = len(set(file.read(_BLANK_BYTES))) <= _BLANK_VALUES
    return content_id(*files)[:16] if is_blank else sampled_id(largest)
