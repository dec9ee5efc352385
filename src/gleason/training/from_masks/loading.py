"""Cutting patches from slides as the network asks for them."""

import math
import os
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from cachetools import LRUCache

from gleason.geometry import Array, Box, Raster
from gleason.labels import UNLABELLED
from gleason.slides import Slide, TileCache, open_slide
from gleason.threads import usable_memory
from gleason.training.devices import accelerator, loader_count
from gleason.training.feed import Batch, Feed
from gleason.training.from_masks.augmentation import Augmenter, stain_gains
from gleason.training.from_masks.examples import DENSITY, LABEL_STRIDE, Example
from gleason.training.from_masks.patches import Patch
from gleason.training.from_masks.poses import Pose, beyond_border, cut_edges, random_pose
from gleason.training.from_masks.sampling import Plan
from gleason.training.recipe import Recipe

_GPU_CACHE_BYTES = 3 << 30
_CPU_CACHE_BYTES = 512 << 20  # there the network takes far longer than decoding a tile again
_CACHE_SHARE = 0.35  # of the machine's memory, at most, in all of them together
_OPEN_SLIDES = 200  # macOS lets a process open 256 files


@dataclass(frozen=True)
class View:
    """A patch in one pose."""

    pose: Pose
    pixels: Array
    truth: Array
    """Mask values: a cell for each `LABEL_STRIDE` pixels, or one for a patch with a label."""


def _cache_bytes() -> int:
    """How much memory each process that reads may fill with decoded tiles."""
    processes = (1 + loader_count()) * accelerator().num_processes
    limit = _GPU_CACHE_BYTES if torch.cuda.is_available() else _CPU_CACHE_BYTES
    return min(limit, int(_CACHE_SHARE * usable_memory() / processes))


class _OpenSlides(LRUCache[Example, Slide]):
    def __init__(self, tiles: TileCache) -> None:
        super().__init__(_OPEN_SLIDES)
        self.process, self.tiles = os.getpid(), tiles

    def __missing__(self, example: Example) -> Slide:
        slide = self[example] = open_slide(example.entry.image, example.entry.mpp, cache=self.tiles)
        return slide

    def popitem(self) -> tuple[Example, Slide]:
        example, slide = super().popitem()
        slide.source.close()
        return example, slide


class PatchFeed(Feed[Patch]):
    """A plan's patches, as `size`² pixels. The same patch is always cut in the same way, which makes resuming exact.

    A batch's targets are `allowed`, the classes that each cell may be, and `cribriform`, its `cribriform_fits`;
    `densities`, the mean stain of each patch's image; `is_coarse`, of that image's mask; and, where patches come in
    two views, `counterparts`: the cell of the second view for each of the first.
    """

    def __init__(self, plan: Plan, recipe: Recipe, size: int) -> None:
        self.plan, self.validation, self.recipe, self.size = plan, plan.validation, recipe, size
        self.loaders = loader_count()
        self._augmenter = Augmenter(recipe.augmentation)
        self._cache_bytes = _cache_bytes()
        self._slides: _OpenSlides | None = None

    def __getstate__(self) -> dict[str, object]:
        return self.__dict__ | {"_slides": None}

    def epoch(self, number: int) -> Sequence[Patch]:
        return self.plan.epoch(number)

    def read(self, items: Sequence[Patch]) -> Batch:
        count = 2 if self.recipe.objective.consistency and items[0].variant else 1
        views = [view for patch in items for view in self._views(patch, count)]
        targets = {
            "allowed": self.recipe.labels.allowed.take([view.truth for view in views], axis=0),
            "densities": np.array([patch.example.density for patch in items], np.float32).repeat(count, axis=0),
            "is_coarse": np.array([self._has_coarse_mask(patch.example) for patch in items]).repeat(count),
        }
        if self.recipe.cribriform:
            fits = [items[index // count].example.cribriform_fits(view.truth) for index, view in enumerate(views)]
            targets["cribriform"] = np.stack(fits)
        if count == 2:
            cells, pairs = len(views[0].truth), zip(views[::2], views[1::2], strict=True)
            targets["counterparts"] = np.stack([b.pose.cells_at(a.pose.places(cells), cells) for a, b in pairs])
        pixels = torch.from_numpy(np.stack([view.pixels for view in views]))
        return Batch((pixels,), {name: torch.from_numpy(values) for name, values in targets.items()})

    def augment(self, batch: Batch) -> Batch:
        if self.recipe.augmentation.style != "strong":
            return batch
        (pixels,) = batch.inputs
        self._augmenter.to(pixels.device)
        return batch._replace(inputs=(self._augmenter(pixels, batch.targets["densities"]),))

    def _has_coarse_mask(self, example: Example) -> bool:
        sites = self.recipe.objective.coarse_mask_sites
        return example.entry.has_mask and (not sites or example.entry.site in sites)

    def _views(self, patch: Patch, count: int) -> list[View]:
        if not patch.variant:
            return self._cut(patch, [Pose()])
        random = np.random.default_rng([patch.variant, round(abs(patch.x)), round(abs(patch.y))])
        poses = [random_pose(self.recipe.augmentation, random) for _ in range(count)]
        views = self._cut(patch, poses)
        if self.recipe.augmentation.style != "strong":
            return views
        if patch.pasted:
            pairs = zip(views, self._cut(patch.pasted, poses), strict=True)
            colours = _colour_table(patch.pasted.example, patch.example)
            views = [_paste(view, other, colours, border_seed=patch.variant) for view, other in pairs]
        if patch.label is None:
            for view in views:
                cut_edges(view.pixels, view.truth, random)
        return views

    def _cut(self, patch: Patch, poses: Sequence[Pose]) -> list[View]:
        """The patch in each of `poses`, from one read of its slide."""
        example, slides = patch.example, self._open_slides()
        image = self._surroundings(slides[example], patch, max(pose.reach for pose in poses))
        pixels = [self._warp(image, patch, pose, self.size, cv2.INTER_LINEAR) for pose in poses]
        if patch.label is None:
            mask = Raster(slides.tiles.get(example, lambda: example.truth().values), example.box, example.mpp)
            cells = math.ceil(self.size / LABEL_STRIDE)
            truths = [self._warp(mask, patch, pose, cells, cv2.INTER_NEAREST) for pose in poses]
        else:
            truths = [patch.truth(self.recipe.labels) for _ in poses]
        return [View(*parts) for parts in zip(poses, pixels, truths, strict=True)]

    def _open_slides(self) -> _OpenSlides:
        if self._slides is None:
            self._slides = _OpenSlides(TileCache(self._cache_bytes))
        elif self._slides.process != os.getpid():  # a fork keeps the decoded tiles, but must not share open files
            self._slides = _OpenSlides(self._slides.tiles)
        return self._slides

    def _surroundings(self, slide: Slide, patch: Patch, reach: float) -> Raster:
        """The pixels within `reach` sides of a patch's centre."""
        side_um = self.recipe.patches.side_um
        wanted = side_um / self.size
        stored = slide.scale.x * slide.level_for(wanted).downsample[0]
        mpp = stored if wanted < 1.5 * stored else wanted  # interpolate once, where that does not alias
        box = Box(round(patch.x / mpp), round(patch.y / mpp), 0, 0).grown(math.ceil(side_um * reach / mpp) + 1)
        return Raster(slide.read_mirrored(box, mpp), box, mpp)

    def _warp(self, raster: Raster, patch: Patch, pose: Pose, size: int, interpolation: int) -> Array:
        side = self.recipe.patches.side_um
        linear = pose.matrix * (side / size / raster.mpp)
        place = np.array([patch.x + pose.shift[0] * side, patch.y + pose.shift[1] * side])
        centre = place / raster.mpp - (raster.box.x + 0.5, raster.box.y + 0.5)
        to_source = np.column_stack([linear, centre - linear.sum(axis=1) * (size - 1) / 2])
        flags = interpolation | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(raster.values, to_source, (size, size), flags=flags, borderValue=(UNLABELLED,) * 3)


def _colour_table(own: Example, other: Example) -> Array:
    """The lookup table that turns the colours of `own` into those of `other`."""
    gains = stain_gains(torch.from_numpy(own.density), torch.from_numpy(other.density)).numpy()
    return (255 * np.exp(-DENSITY[:, None, None] * gains)).astype(np.uint8)


def _paste(view: View, other: View, colours: Array, border_seed: int) -> View:
    """`view`, with `other` in its place beyond a random border. One seed gives one border on the slide."""
    covered = beyond_border(view.pose.places(len(view.truth)), np.random.default_rng(border_seed))
    weights = cv2.resize(covered.astype(np.float32), view.pixels.shape[:2])
    pixels = cv2.blendLinear(cv2.LUT(other.pixels, colours), view.pixels, weights, 1 - weights)
    return View(view.pose, pixels, np.where(covered, other.truth, view.truth))
