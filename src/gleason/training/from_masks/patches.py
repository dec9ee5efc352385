"""Where to cut patches from labelled images. The pixels themselves are read only when needed."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from gleason.geometry import Array, Box, Raster
from gleason.labels import CRIBRIFORM, GLASS, UNLABELLED, ClassSet
from gleason.training.from_masks.examples import Example


@dataclass(frozen=True, slots=True)
class Patch:
    example: Example
    x: float
    y: float
    """The centre, in µm."""
    label: int | None = None
    """The class index, where the patch has one class as a whole."""
    variant: int = 0
    """Seeds its random pose; 0 is the patch as it is."""
    pasted: "Patch | None" = None
    """Other tissue, which covers a part of this."""
    is_cribriform: bool = False

    def truth(self, classes: ClassSet) -> Array:
        """The mask value of a patch with a label, as a map of one cell."""
        return np.array([[CRIBRIFORM if self.is_cribriform else classes.values[self.label]]], np.uint8)


def window_starts(length: int, side: int, step: int) -> list[int]:
    """Where windows start along one axis. The last is aligned to the edge; a lone one is centred."""
    if length <= side:
        return [(length - side) // 2]
    return [*range(0, length - side, step), length - side]


def tiled_patches(example: Example, side_um: float) -> list[Patch]:
    """Patches without overlap, wherever they hold labelled tissue."""
    truth = example.truth()
    rows, columns = np.nonzero((truth.values != GLASS) & (truth.values != UNLABELLED))
    across = truth.box.scaled(truth.mpp / side_um).right + 1
    tile_rows = ((rows + truth.box.y + 0.5) * truth.mpp // side_um).astype(int)
    tile_columns = ((columns + truth.box.x + 0.5) * truth.mpp // side_um).astype(int)
    tiles = np.flatnonzero(np.bincount(tile_rows * across + tile_columns)).tolist()
    return [Patch(example, (tile % across + 0.5) * side_um, (tile // across + 0.5) * side_um) for tile in tiles]


def centre_labelled_patches(
    example: Example, classes: ClassSet, mpp: float = 0.25, side: int = 750, step: int = 375, centre: int = 250
) -> list[Patch]:
    """Overlapping patches, each labelled by its centre and dropped if that holds no class or several."""
    truth = example.truth()
    indices = Raster(classes.index[truth.values].astype(np.int8), truth.box, truth.mpp)
    cells = max(1, round(centre * mpp / truth.mpp))
    patches = []
    for top in window_starts(round(example.height_um / mpp), side, step):
        for left in window_starts(round(example.width_um / mpp), side, step):
            x, y = (left + side / 2) * mpp, (top + side / 2) * mpp
            box = Box(round(x / truth.mpp - cells / 2), round(y / truth.mpp - cells / 2), cells, cells)
            if (box := box & truth.box).area:
                found = set(np.unique(indices.crop(box).values).tolist()) - {-1}
                if len(found) == 1 and len(classes) not in found:
                    is_cribriform = bool(np.mean(truth.crop(box).values == CRIBRIFORM) > 0.5)
                    patches.append(Patch(example, x, y, found.pop(), is_cribriform=is_cribriform))
    return patches


def balance_by_augmentation(patches: Sequence[Patch], variants: int | None = None) -> list[Patch]:
    """Top up each class to the size of the largest with augmented copies, at most `variants` distinct a patch."""
    balanced = list(patches)
    counts = Counter(patch.label for patch in patches)
    for label, count in counts.items():
        members = [patch for patch in patches if patch.label == label]
        missing = max(counts.values()) - count
        rounds, rest = divmod(missing, count)
        picks = [(turn, index) for turn in range(rounds) for index in range(count)]
        picks += [(rounds, index * count // rest) for index in range(rest)]
        balanced += [replace(members[index], variant=turn % (variants or missing) + 1) for turn, index in picks]
    return balanced
