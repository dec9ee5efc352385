"""Images whose pixels have known classes, with what training needs to know of each before it starts."""

import logging
import zlib
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np

from gleason.datasets import ContradictedMaskError, Entry, read_truth
from gleason.datasets.outlines.mask_files import overview_and_tissue
from gleason.errors import GleasonError, UsageError, listing
from gleason.files import checksum
from gleason.geometry import MAP_MPP, Array, Box, Raster
from gleason.labels import CRIBRIFORM, GLASS, UNLABELLED, cribriform_fits
from gleason.slides import open_slide
from gleason.threads import OnCount, map_in_threads, usable_cpus
from gleason.training.recipe import Recipe

DENSITY = -np.log((np.arange(256, dtype=np.float32) + 1) / 256)
"""The optical density of each 8-bit value."""
LABEL_STRIDE = 4
"""Pixels to one cell of a training label: no decoder answers more finely."""

_CLASSIFIER_LABEL_MPP = 4.0
_CENTRES_KEPT = 1000  # per image and class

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

    @property
    def fingerprint(self) -> str:
        """Changes with its labels, the shape of its tissue and its colours."""
        return f"{checksum(self.packed_truth)} {self.box} {self.density.round(5)}"

    @property
    def has_unmarked_cribriform(self) -> bool | None:
        """Whoever outlines cribriform glands is taken to have outlined them all."""
        return False if CRIBRIFORM in self.areas else self.entry.cribriform

    def cribriform_fits(self, values: Array) -> Array:
        return cribriform_fits(values, self.has_unmarked_cribriform)

    def truth(self) -> Raster:
        values = np.frombuffer(zlib.decompress(self.packed_truth), np.uint8)
        return Raster(values.reshape(self.box.height, self.box.width), self.box, self.mpp)


def load_examples(entries: Sequence[Entry], recipe: Recipe, on_image: OnCount | None = None) -> list[Example]:
    """The entries that have tissue of a known class."""

    def load(entry: Entry) -> Example | str | None:
        try:
            return _read(entry, recipe)
        except ContradictedMaskError as error:
            _log.warning("%s: %s", entry.image, error)
            return None
        except GleasonError as error:
            return f"{entry.image}: {error}"

    loaded = map_in_threads(load, [entry for entry in entries if entry.has_pixel_truth], usable_cpus(), on_image)
    if faults := [each for each in loaded if isinstance(each, str)]:
        raise UsageError(listing(f"{len(faults)} images cannot be trained on:", faults))
    return [each for each in loaded if isinstance(each, Example)]


def _read(entry: Entry, recipe: Recipe) -> Example | None:
    mpp = LABEL_STRIDE * recipe.patches.mpp if recipe.task == "segmentation" else _CLASSIFIER_LABEL_MPP
    with open_slide(entry.image, entry.mpp) as slide:
        pixels, found = overview_and_tissue(slide)
        tissue, whole = Raster(found.stained, slide.box(MAP_MPP), MAP_MPP), slide.box(mpp)
        values = read_truth(entry, slide, mpp, recipe.labels)
        width_um, height_um = slide.width * slide.scale.x, slide.height * slide.scale.y
    values *= tissue.resampled(whole, mpp, nearest=True).values  # all else is glass, whatever the mask says
    labelled = (values != GLASS) & (values != UNLABELLED)
    box = Box.around(labelled)
    if not box.area:
        return None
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
