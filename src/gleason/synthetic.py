"""Drawn tissue with a known mask. It proves that the software works, and says nothing about accuracy."""

import math
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import tifffile

from gleason.files import atomic
from gleason.geometry import MAP_MPP, Array
from gleason.labels import BENIGN, Colour

_GLASS, _LUMEN = (246, 245, 246), (243, 238, 243)
_STROMA = (224, 150, 190)
_BENIGN_CYTOPLASM, _TUMOUR_CYTOPLASM = (226, 184, 216), (196, 146, 200)
_DARK_NUCLEUS, _OPEN_NUCLEUS = (84, 44, 122), (132, 88, 164)
_SUBPIXEL = 2  # OpenCV takes coordinates with this many fractional bits

_SIZE_UM = (7200, 2880)
_CORE_WIDTH_UM = 680
# Along each core: the class, and the share of its length at which that class starts and stops.
_CORES = (((3, 0.14, 0.46), (4, 0.46, 0.74), (5, 0.74, 0.84)), ((3, 0.62, 0.82),))


def draw_biopsy(seed: int = 0) -> tuple[Array, Array]:
    """Two curved cores: RGB pixels of 1 µm, and their mask in cells of `MAP_MPP` µm."""
    random = np.random.default_rng(seed)
    width, height = (round(size / MAP_MPP) for size in _SIZE_UM)
    ys, xs = np.mgrid[:height, :width].astype(np.float32)
    mask = np.zeros((height, width), np.uint8)

    def ripple(cells: int) -> Array:
        noise = random.normal(size=(height // cells + 2, width // cells + 2)).astype(np.float32)
        return cv2.resize(noise, (width, height), interpolation=cv2.INTER_CUBIC)

    for index, stretches in enumerate(_CORES):
        start, stop = width * (0.04 + 0.12 * index), width * (0.96 - 0.05 * index)
        along = (xs - start) / (stop - start)
        middle = height * (0.28 + 0.45 * index + 0.07 * np.sin((5 - 2 * index) * along + random.uniform(0, 6)))
        taper = np.sqrt((np.minimum(along, 1 - along) * 25).clip(0, 1))
        core = np.abs(ys - middle) < taper * (_CORE_WIDTH_UM / MAP_MPP / 2 + 2 * ripple(16))
        mask[core] = BENIGN
        along += 0.015 * ripple(30)
        for pattern, first, last in stretches:
            mask[core & (along >= first) & (along < last)] = pattern
    return draw_tissue(mask, seed), mask


def write_pyramid(path: Path, pixels: Array, mpp: float) -> None:
    """A tiled JPEG TIFF with levels at 1, 4 and 16."""
    with atomic(path) as scratch, tifffile.TiffWriter(scratch) as tiff:
        for level in range(3):
            per_cm = 10_000 / (mpp * 4**level)
            tiff.write(
                pixels,
                tile=(512, 512),
                compression="jpeg",
                compressionargs={"level": 90},
                resolution=(per_cm, per_cm),
                resolutionunit="CENTIMETER",
                subfiletype=int(level > 0),
                metadata=None,
            )
            pixels = cv2.resize(pixels, None, fx=0.25, fy=0.25, interpolation=cv2.INTER_AREA)


def draw_tissue(mask: Array, seed: int = 0) -> Array:
    """H&E-coloured pixels of 1 µm for `mask`, which holds 0, 1, 3, 4 or 5 in cells of `MAP_MPP` µm."""
    painter = _Painter(mask, np.random.default_rng(seed))
    painter.stroma()
    for centre in painter.sites(5, spacing=11):
        painter.single_cell(centre)
    for centre in painter.sites(4, spacing=105):
        painter.fused_glands(centre)
    for centre in painter.sites(3, spacing=62):
        painter.small_gland(centre)
    for centre in painter.sites(BENIGN, spacing=330, share=0.75):
        painter.benign_gland(centre)
    return painter.finish()


class _Painter:
    def __init__(self, mask: Array, random: np.random.Generator) -> None:
        self.mask, self.random = mask, random
        self.size = (round(mask.shape[1] * MAP_MPP), round(mask.shape[0] * MAP_MPP))
        self.canvas = np.full((self.size[1], self.size[0], 3), _STROMA, np.uint8)

    def sites(self, value: int | None, spacing: float, share: float = 1) -> Iterator[Array]:
        """Points of a shaken hexagonal lattice that lie on `value`, or on any tissue."""
        columns, rows = np.meshgrid(np.arange(self.size[0] / spacing), np.arange(self.size[1] / spacing / 0.87))
        points = spacing * np.column_stack([(columns + rows % 2 / 2).ravel(), 0.87 * rows.ravel()])
        points = (points + self.random.normal(0, 0.13 * spacing, points.shape)).clip(0, np.array(self.size) - 1)
        under = self.mask[tuple((points[:, ::-1] / MAP_MPP).astype(int).T)]
        wanted = under > 0 if value is None else under == value
        return iter(points[wanted & (self.random.random(len(points)) < share)])

    def stroma(self) -> None:
        for centre in self.sites(None, spacing=10):
            degrees = 50 * math.sin(centre[0] / 170) + 60 * math.sin(centre[1] / 130 + centre[0] / 400)
            shade = self.random.uniform(-22, 26)
            fibre = (round(_STROMA[0] + shade / 2), round(_STROMA[1] + 1.6 * shade), round(_STROMA[2] + shade))
            self._ellipse(centre, (self.random.uniform(10, 26), 2.2), degrees + self.random.uniform(-12, 12), fibre)
            if self.random.random() < 0.13:
                self._ellipse(centre, (5, 1.2), degrees, _DARK_NUCLEUS)

    def benign_gland(self, centre: Array) -> None:
        """Large and infolded, with pale tall cells over a second, basal layer."""
        outer = self._outline(centre, self.random.uniform(75, 125), folds=0.07)
        inner = centre + (outer - centre) * (0.66 + 0.13 * np.sin(np.linspace(0, 14 * np.pi, len(outer))))[:, None]
        self._fill(outer, _BENIGN_CYTOPLASM)
        self._fill(inner, _LUMEN)
        self._line_with_nuclei(outer, 7, (3.2, 1.5), _DARK_NUCLEUS)
        self._line_with_nuclei(0.75 * outer + 0.25 * inner, 4.5, (2.2, 2.8), _DARK_NUCLEUS)
        self._line_with_nuclei(0.45 * outer + 0.55 * inner, 8, (2.2, 2.6), _OPEN_NUCLEUS)

    def small_gland(self, centre: Array) -> None:
        """Round and separate, with one layer of cells and a rigid lumen."""
        outer = self._outline(centre, self.random.uniform(20, 30), folds=0.03)
        self._fill(outer, _TUMOUR_CYTOPLASM)
        self._fill(centre + (outer - centre) * self.random.uniform(0.25, 0.5), _LUMEN)
        self._line_with_nuclei(centre + (outer - centre) * 0.82, 8, (3, 3.3), _OPEN_NUCLEUS)

    def fused_glands(self, centre: Array) -> None:
        """One mass of cells, punched through with small lumens."""
        radius = self.random.uniform(48, 66)
        self._fill(self._outline(centre, radius, folds=0.1), _TUMOUR_CYTOPLASM)
        for offset in self._scatter(round(radius**2 / 34), 0.9 * radius):
            self._nucleus(centre + offset, (3, 3.4), self.random.uniform(0, 180), _OPEN_NUCLEUS)
        for offset in self._scatter(6, 0.7 * radius):
            self._fill(self._outline(centre + offset, self.random.uniform(4, 10), folds=0.05), _LUMEN)

    def single_cell(self, centre: Array) -> None:
        self._ellipse(centre, (6.5, 5.5), self.random.uniform(0, 180), _TUMOUR_CYTOPLASM)
        self._nucleus(centre + self.random.normal(0, 1.5, 2), (3.6, 3), self.random.uniform(0, 180), _DARK_NUCLEUS)

    def finish(self) -> Array:
        pixels = cv2.GaussianBlur(self.canvas, (3, 3), 0.5)
        grain = self.random.integers(0, 22, (256, 256, 1), np.uint8).repeat(3, axis=2)
        repeats = (self.size[1] // 256 + 1, self.size[0] // 256 + 1, 1)
        pixels = cv2.addWeighted(pixels, 1, np.tile(grain, repeats)[: self.size[1], : self.size[0]], 1, -11)
        tissue = cv2.resize((self.mask > 0).view(np.uint8) * np.uint8(255), self.size) > 127
        return cv2.copyTo(pixels, tissue.view(np.uint8), np.full_like(pixels, _GLASS))

    def _scatter(self, count: int, radius: float) -> Array:
        """Evenly over a disc, along a shaken sunflower spiral."""
        turns = 2.4 * np.arange(count) + self.random.uniform(0, 6)
        reach = radius * np.sqrt((np.arange(count) + 0.5) / count)
        return reach[:, None] * np.column_stack([np.cos(turns), np.sin(turns)]) + self.random.normal(0, 2, (count, 2))

    def _outline(self, centre: Array, radius: float, folds: float) -> Array:
        angles = np.linspace(0, 2 * np.pi, 16 + int(radius))
        phases = self.random.uniform(0, 6, 3)
        waves = 0.15 * np.sin(2 * angles + phases[0]) + folds * (
            np.sin(3 * angles + phases[1]) + np.sin(5 * angles + phases[2])
        )
        return centre + (radius * (1 + waves))[:, None] * np.column_stack([np.cos(angles), np.sin(angles)])

    def _line_with_nuclei(self, ring: Array, spacing: float, axes: tuple[float, float], colour: Colour) -> None:
        steps = np.diff(ring, axis=0)
        travelled = np.concatenate([[0], np.cumsum(np.hypot(*steps.T))])
        for distance in np.arange(0, travelled[-1], spacing):
            index = np.searchsorted(travelled, distance, "right") - 1
            share = (distance - travelled[index]) / (travelled[index + 1] - travelled[index])
            point = ring[index] + share * steps[index] + self.random.normal(0, 0.8, 2)
            self._nucleus(point, axes, math.degrees(math.atan2(steps[index, 1], steps[index, 0])), colour)

    def _nucleus(self, centre: Array, axes: tuple[float, float], degrees: float, colour: Colour) -> None:
        size, shade = self.random.uniform(0.65, 1), int(self.random.integers(-22, 22))
        red, green, blue = (channel + shade for channel in colour)
        self._ellipse(centre, (axes[0] * size, axes[1] * size), degrees, (red, green, blue))
        if colour == _OPEN_NUCLEUS:
            x, y = centre.clip(0, np.array(self.size) - 1).astype(int)
            self.canvas[y, x] = _DARK_NUCLEUS

    def _ellipse(self, centre: Array, axes: tuple[float, float], degrees: float, colour: Colour) -> None:
        x, y, long, short = (round(value * 2**_SUBPIXEL) for value in (*centre.tolist(), *axes))
        cv2.ellipse(self.canvas, (x, y), (long, short), degrees, 0, 360, colour, -1, cv2.LINE_8, _SUBPIXEL)

    def _fill(self, ring: Array, colour: Colour) -> None:
        cv2.fillPoly(self.canvas, [(ring * 2**_SUBPIXEL).astype(np.int32)], colour, cv2.LINE_AA, _SUBPIXEL)
