"""Images whose pixels have known classes, with what training needs to know of each before it starts."""

import logging
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import astuple, dataclass, replace
from pathlib import Path

import cv2
import numpy as np

from gleason.datasets import ContradictedMaskError, Entry, read_truth
from gleason.errors import GleasonError, UsageError
from gleason.files import atomic, checksum, content_id, sampled_id
from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.labels import BENIGN, GLASS, UNLABELLED
from gleason.slides import open_slide
from gleason.threads import OnCount, map_in_threads, usable_cpus
from gleason.tissue import find_tissue
from gleason.training.recipe import Recipe
from gleason.version import __version__

DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
"""The optical density of each 8-bit value."""
LABEL_STRIDE = 4
"""Pixels to one cell of a training label: no decoder answers more finely."""

_CLASSIFIER_LABEL_MPP = 4.0
_CENTRES_KEPT = 1000  # per image and class
_FAULTS_SHOWN = 50

_log = logging.getLogger(__name__)


@dataclass(frozen=True, eq=False)
class Example:
    """An entry with the true value of its tissue, compressed so that a large cohort fits in memory."""

    entry: Entry
    width_um: float
    height_um: float
    packed_truth: bytes
    box: Box
    mpp: float
    density: Array
    """The mean optical density of its tissue in red, green and blue: how its lab stains."""
    areas: dict[int, int]
    """The number of cells of each mask value that it holds."""
    centres: dict[int, Array]
    """For each of those values, a sample of the places (x, y), in µm, on which to centre a patch."""

    def truth(self) -> Raster:
        values = np.frombuffer(zlib.decompress(self.packed_truth), np.uint8)
        return Raster(values.reshape(self.box.height, self.box.width), self.box, self.mpp)


def load_examples(
    entries: Sequence[Entry], recipe: Recipe, cache: Path | None = None, on_image: OnCount | None = None
) -> list[Example]:
    """The entries whose pixels have a known class. What is kept in the folder `cache` is not read again."""
    settings = f"{recipe.task} {recipe.patches.mpp} {recipe.patches.patch} {recipe.classes} {__version__}"

    def load(entry: Entry) -> Example | str | None:
        kept = cache and cache / f"{checksum(f'{data_id([entry])} {settings}')[:32]}.npz"
        if kept and (example := _restore(entry, kept)):
            return example
        try:
            example = _read(entry, recipe)
        except ContradictedMaskError as error:
            _log.warning("%s: %s", entry.image, error)
            return None
        except GleasonError as error:
            return f"  {entry.image}: {error}"
        if kept:
            _keep(example, kept)
        return example

    loaded = map_in_threads(load, [entry for entry in entries if entry.has_pixel_truth], usable_cpus(), on_image)
    if faults := [each for each in loaded if isinstance(each, str)]:
        raise UsageError("\n".join([f"{len(faults)} images cannot be trained on:", *faults[:_FAULTS_SHOWN]]))
    return [each for each in loaded if isinstance(each, Example) and each.areas]


def require_both_kinds(examples: Sequence[Example]) -> None:
    """A network that is shown one kind of tissue learns to call everything that."""
    values = {value for example in examples for value in example.areas}
    if values and BENIGN not in values:
        raise UsageError(
            "no training image has tissue labelled benign; outline some or, if every cancer is outlined, put "
            "background=benign in the manifest's class_map column"
        )
    if values == {BENIGN}:
        raise UsageError("no training image has tissue labelled cancer; a score alone needs a mask to train on")


def data_id(entries: Sequence[Entry]) -> str:
    """A checksum that changes with the images or anything said about them, but not with where they are kept."""
    described = []
    for entry in entries:
        # A mask gets corrected in place, so all of it is hashed. A slide does not, and is far larger.
        contents = [sampled_id(entry.image), *(content_id(mask) for mask in entry.masks if mask)]
        described.append(repr((replace(entry, image=Path(), masks=()), contents)))
    return checksum("".join(described))


def _read(entry: Entry, recipe: Recipe) -> Example:
    mpp = LABEL_STRIDE * recipe.patches.mpp if recipe.task == "segmentation" else _CLASSIFIER_LABEL_MPP
    with open_slide(entry.image, entry.mpp) as slide:
        overview, whole = slide.box(MAP_MPP), slide.box(mpp)
        pixels = slide.read(overview, MAP_MPP)
        tissue = Raster(find_tissue(pixels).stained, overview, MAP_MPP)
        values = read_truth(entry, slide, mpp, recipe.labels)
        width_um, height_um = slide.width * slide.scale.x, slide.height * slide.scale.y
    values *= tissue.resampled(whole, mpp, nearest=True).values  # all else is glass, whatever the mask says
    labelled = (values != GLASS) & (values != UNLABELLED)
    box = Box.around(labelled)
    if not box.area:
        return Example(entry, width_um, height_um, zlib.compress(b""), box, mpp, np.ones(3), {}, {})
    truth = Raster(values[box.within()], box, mpp)
    density = np.array(cv2.mean(cv2.LUT(pixels, DENSITY), tissue.values.view(np.uint8))[:3])
    areas, centres = _areas_and_centres(truth, labelled[box.within()], recipe.patches.side_um)
    packed = zlib.compress(truth.values.tobytes(), 1)
    return Example(entry, width_um, height_um, packed, box, mpp, density, areas, centres)


def _areas_and_centres(truth: Raster, labelled: Array, side_um: float) -> tuple[dict[int, int], dict[int, Array]]:
    """Centres are those whose patch lies well inside the labelled area.

    Where a labelled area ends, so may the image; such edges must not give a class away.
    """
    side = max(1, round(side_um / truth.mpp))
    cover = cv2.blur(labelled * np.uint8(255), (side, side), borderType=cv2.BORDER_CONSTANT)
    cells, values, covers = np.flatnonzero(labelled), truth.values[labelled], cover[labelled]
    areas, centres = {}, {}
    for value in np.flatnonzero(np.bincount(values)).tolist():
        own = values == value
        inside = cells[own & (covers >= 0.7 * covers[own].max())]
        kept = np.random.default_rng(0).choice(inside, min(len(inside), _CENTRES_KEPT), replace=False)
        rows, columns = np.divmod(kept, truth.box.width)
        areas[value] = int(np.count_nonzero(own))
        places = (np.column_stack([columns + truth.box.x, rows + truth.box.y]) + 0.5) * truth.mpp
        centres[value] = places.astype(np.float32)
    return areas, centres


def _keep(example: Example, path: Path) -> None:
    arrays = {
        "sizes": np.array([example.width_um, example.height_um, example.mpp]),
        "truth": np.frombuffer(example.packed_truth, np.uint8),
        "box": np.array(astuple(example.box)),
        "density": example.density,
        "areas": np.array(list(example.areas.items())),
        **{f"centres_{value}": centres for value, centres in example.centres.items()},
    }
    with atomic(path) as scratch:
        np.savez(scratch, **arrays)  # type: ignore[arg-type]


def _restore(entry: Entry, path: Path) -> Example | None:
    """What `_keep` wrote, if it is there and whole."""
    try:
        with np.load(path) as kept:
            width_um, height_um, mpp = kept["sizes"].tolist()
            box, areas = Box(*kept["box"].tolist()), dict(kept["areas"].tolist())
            centres = {value: kept[f"centres_{value}"] for value in areas}
            packed = kept["truth"].tobytes()
            return Example(entry, width_um, height_um, packed, box, mpp, kept["density"], areas, centres)
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
        return None
