"""Finding twins: images that show the same tissue, such as a copy, a second export or a near-identical section.

Twins on both sides of a split would test a model on what it has learnt by heart.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import cv2
import numpy as np
from pydantic import TypeAdapter

from gleason.datasets.entry import Entry
from gleason.errors import GleasonError
from gleason.files import checksum, file_stamp, sampled_id, write_atomically
from gleason.geometry import Array
from gleason.slides import open_slide
from gleason.threads import OnCount, map_in_threads, usable_cpus
from gleason.version import __version__

_OVERVIEW_SIDE = 512
_THUMBNAIL_SIDE = 64
_HASH_SIDE = 16
"""A hash holds the signs of the thumbnail's 16 x 16 lowest frequencies."""
_MAX_DIFFERENT_BITS = 36
"""Copies differ in about 5 of the 256, and unrelated biopsies of one size and shape in 45 or more."""
_MAX_SIZE_RATIO = 1.12
_DARKEST_GLASS = 210
_CHROMA_RANGE = (8, 20)
_MIN_TISSUE_PIXELS = 64
_FRAME = 2.2
"""A thumbnail reaches this many standard deviations of the tissue's position from its centre."""


@dataclass(frozen=True)
class _Fingerprint:
    content: str
    length_um: float = 0
    width_um: float = 0
    """The standard deviations of the tissue's position, along its long axis and across it."""
    hashes: tuple[str, ...] = ()
    """Of the tissue as it lies, and turned to its long axis. A blank or unreadable image has none."""


class DisjointSets:
    """Groups that grow by joining pairs. Whatever has not been joined to anything is a group of its own."""

    def __init__(self) -> None:
        self._parents: dict[str, str] = {}

    def join(self, first: str, second: str) -> None:
        lower, higher = sorted((self.root(first), self.root(second)))
        if lower != higher:
            self._parents[higher] = lower

    def root(self, member: str) -> str:
        """The least member of its group, which therefore does not depend on the order of joining."""
        while member in self._parents:
            member = self._parents[member]
        return member


def mark_twins(entries: Sequence[Entry], cache: Path | None = None, on_image: OnCount | None = None) -> list[Entry]:
    """The entries, with a shared `twin_group` on those that show the same tissue.

    The file `cache` keeps what was read, so that only new and changed images are read again.
    """
    fingerprints = _fingerprints(entries, cache, on_image)
    groups = DisjointSets()
    for first, second in _similar_pairs([each for each in fingerprints if each.hashes]):
        groups.join(first.content, second.content)
    names = [groups.root(each.content) for each in fingerprints]
    sizes = Counter(names)
    return [
        replace(entry, twin_group=name if sizes[name] > 1 else "") for entry, name in zip(entries, names, strict=True)
    ]


def _fingerprints(entries: Sequence[Entry], cache: Path | None, on_image: OnCount | None) -> list[_Fingerprint]:
    stored = TypeAdapter(dict[str, _Fingerprint])
    known: dict[str, _Fingerprint] = {}
    with suppress(OSError, ValueError):  # a cache that is missing or damaged is made again
        known = stored.validate_json(cache.read_bytes()) if cache else {}
    count = len(known)

    def fingerprint(entry: Entry) -> _Fingerprint:
        try:
            stamp = file_stamp(entry.image)
            if not stamp:
                return _fingerprint(entry)
            key = checksum(f"{stamp} {entry.mpp} {__version__}")[:32]
            if key not in known:
                known[key] = _fingerprint(entry)
            return known[key]
        except OSError:  # an image of which only features exist is known by its name
            return _Fingerprint(_name_id(entry.image))

    try:
        return map_in_threads(fingerprint, entries, usable_cpus(), on_image)
    finally:
        if cache and len(known) > count:
            write_atomically(cache, stored.dump_json(known.copy()))


def _name_id(image: Path) -> str:
    return checksum(str(image))[:16]


def _fingerprint(entry: Entry) -> _Fingerprint:
    content = sampled_id(entry.image) if entry.image.is_file() else _name_id(entry.image)
    try:
        with open_slide(entry.image, entry.mpp) as slide:
            longest_um = max(slide.width * slide.scale.x, slide.height * slide.scale.y)
            mpp = max(longest_um / _OVERVIEW_SIDE, *slide.scale)
            overview = slide.read(slide.box(mpp), mpp)
    except GleasonError:  # whatever uses the image will say what is wrong with it
        return _Fingerprint(content)
    tissue, darkness = _tissue_and_darkness(overview)
    moments = cv2.moments(tissue)
    if moments["m00"] < _MIN_TISSUE_PIXELS:
        return _Fingerprint(content)
    centre = np.array([moments["m10"], moments["m01"]]) / moments["m00"]
    covariance = np.array([[moments["mu20"], moments["mu11"]], [moments["mu11"], moments["mu02"]]]) / moments["m00"]
    variances, axes = np.linalg.eigh(covariance + np.eye(2) / 12)  # a pixel has a variance of its own
    # A round piece has no long axis that a copy would share, so the tissue is also hashed as it lies.
    frames = (np.diag(np.sqrt(covariance.diagonal())), axes * np.sqrt(variances))
    width, length = (np.sqrt(variances) * mpp).tolist()
    hashes = tuple(_perceptual_hash(darkness, centre, frame) for frame in frames)
    # A sampled id may see nothing but glass in an uncompressed one.
    return _Fingerprint(checksum(content + hashes[0])[:16], length, width, hashes)


def _tissue_and_darkness(overview: Array) -> tuple[Array, Array]:
    """How surely each pixel is stained, from 0 to 1, and how dark its stain is, whatever the tint of the glass."""
    samples = overview[::8, ::8].reshape(-1, 3)
    bright = samples[samples.min(axis=1) >= _DARKEST_GLASS]
    glass = np.median(bright, axis=0) if len(bright) else np.full(3, 255)
    red, green, blue = cv2.split(cv2.transform(overview, np.diag(255 / glass)))
    chroma = cv2.max(cv2.max(red, green), blue) - cv2.min(cv2.min(red, green), blue)
    grey, stained = _CHROMA_RANGE
    tissue = ((chroma.astype(np.float32) - grey) / (stained - grey)).clip(0, 1)
    return tissue, tissue * (255 - green)


def _perceptual_hash(darkness: Array, centre: Array, frame: Array) -> str:
    """The hash of a thumbnail that the tissue fills, whatever its place on the glass. `frame` has its two axes."""
    side = 4 * _THUMBNAIL_SIDE
    steps = frame * 2 * _FRAME / side
    to_overview = np.column_stack([steps, centre - steps @ np.full(2, (side - 1) / 2)])
    framed = cv2.warpAffine(darkness, to_overview, (side, side), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP)
    thumbnail = cv2.resize(framed, (_THUMBNAIL_SIDE, _THUMBNAIL_SIDE), interpolation=cv2.INTER_AREA)
    return np.packbits(cv2.dct(thumbnail)[:_HASH_SIDE, :_HASH_SIDE] > 0).tobytes().hex()


def _similar_pairs(fingerprints: Sequence[_Fingerprint]) -> Iterator[tuple[_Fingerprint, _Fingerprint]]:
    """Pairs of about the same size whose hashes nearly agree, in any of the eight ways to turn or mirror one."""
    if not fingerprints:
        return
    ordered = sorted(set(fingerprints), key=lambda each: each.length_um)
    lengths, widths = np.array([(each.length_um, each.width_um) for each in ordered]).T
    ends = np.searchsorted(lengths, lengths * _MAX_SIZE_RATIO, side="right")
    for hashes in zip(*(each.hashes for each in ordered), strict=True):
        poses = _poses(hashes)
        as_hashed = poses[:, 0].T.copy()
        for index, end in enumerate(ends):
            is_as_wide = np.abs(np.log(widths[index + 1 : end] / widths[index])) <= np.log(_MAX_SIZE_RATIO)
            others = index + 1 + np.flatnonzero(is_as_wide)
            words = as_hashed.take(others, axis=1)
            different = np.bitwise_count(poses[index][:, :, None] ^ words).sum(axis=1, dtype=np.uint16).min(axis=0)
            for other in others[different <= _MAX_DIFFERENT_BITS]:
                yield ordered[index], ordered[other]


def _poses(hashes: Sequence[str]) -> Array:
    """For each hash, those of its image's eight turns and mirror images, as 64-bit words. The first is its own."""
    bits = np.unpackbits(np.frombuffer(bytes.fromhex("".join(hashes)), np.uint8)).reshape(-1, _HASH_SIDE, _HASH_SIDE)
    odd = np.arange(_HASH_SIDE, dtype=np.uint8) % 2  # mirroring an image changes the sign of its odd frequencies
    mirrored = np.stack([bits, bits ^ odd, bits ^ odd[:, None], bits ^ odd ^ odd[:, None]], axis=1)
    poses = np.concatenate([mirrored, mirrored.swapaxes(2, 3)], axis=1)
    return np.packbits(poses.reshape(len(bits), 8, -1), axis=2).view(np.uint64)
