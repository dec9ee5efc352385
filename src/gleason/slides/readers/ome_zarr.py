"""OME-Zarr folders, versions 0.1 to 0.5."""

import math
from pathlib import Path
from typing import Any

import numpy as np
import zarr

from gleason.errors import SlideError
from gleason.geometry import Array, Scale
from gleason.slides.readers.metadata import UM_PER_UNIT, Channel, colour_channels
from gleason.slides.readers.pyramid import PossibleLevel, build_pyramid
from gleason.slides.source import MAX_TILE_PIXELS, DamagedTileError, Level, Source, is_associated, several_images

_MIN_TILE = 512  # each read has an overhead, so small chunks are read several at a time

Json = dict[str, Any]


class ZarrSource(Source):
    format = "OME-Zarr"

    def __init__(self, path: Path) -> None:
        group = _image_group(zarr.open_group(path, mode="r"))
        multiscale = _ome_attributes(group)["multiscales"][0]
        axes = [axis if isinstance(axis, dict) else {"name": axis} for axis in multiscale.get("axes", "tczyx")]
        self._axes = ["c" if axis.get("type") == "channel" else axis["name"].lower() for axis in axes]
        self._arrays = [zarr.open_array(path / group.path / each["path"], mode="r") for each in multiscale["datasets"]]
        sizes = dict(zip(self._axes, self._arrays[0].shape, strict=True))
        if (count := math.prod(size for axis, size in sizes.items() if axis not in ("c", "z", "y", "x"))) > 1:
            raise several_images(count)
        self.focal_planes = sizes.get("z", 1)
        self._channels = colour_channels(sizes.get("c", 1), _channels(group))

        scales = [self._scale(axes, multiscale, dataset) for dataset in multiscale["datasets"]]
        self.scale, self.scale_source = scales[0], "the OME metadata"
        candidates = [
            PossibleLevel(self._level(index), scale.x if scale else None)
            for index, scale in enumerate(scales)
            if self._other_sizes(index) == self._other_sizes(0)
        ]
        self.levels = build_pyramid(candidates[0], candidates[1:])

    def _other_sizes(self, index: int) -> list[int]:
        return [size for axis, size in zip(self._axes, self._arrays[index].shape, strict=True) if axis not in "yx"]

    def _level(self, index: int) -> Level:
        array, x, y = self._arrays[index], self._axes.index("x"), self._axes.index("y")
        if math.prod(array.chunks) > 3 * MAX_TILE_PIXELS:
            raise SlideError(f"a chunk is past the limit of {MAX_TILE_PIXELS:,} pixels; save it with smaller chunks")
        across, down = (array.chunks[axis] * math.ceil(_MIN_TILE / array.chunks[axis]) for axis in (x, y))
        return Level(index, array.shape[x], array.shape[y], across, down)

    def _scale(self, axes: list[Json], multiscale: Json, dataset: Json) -> Scale | None:
        steps = [*dataset.get("coordinateTransformations", []), *multiscale.get("coordinateTransformations", [])]
        factors = [step["scale"] for step in steps if step["type"] == "scale"]
        x, y = self._axes.index("x"), self._axes.index("y")
        if not factors or any(axes[axis].get("unit") not in UM_PER_UNIT for axis in (x, y)):
            return None
        return Scale(*(math.prod(each[axis] for each in factors) * UM_PER_UNIT[axes[axis]["unit"]] for axis in (x, y)))

    def read_tile(self, level: Level, column: int, row: int) -> Array:
        rows, columns = level.tile_box(column, row).within()
        spans = {"y": rows, "x": columns, "c": slice(max(self._channels) + 1)}
        selection = tuple(spans.get(axis, self.focal_plane if axis == "z" else 0) for axis in self._axes)
        try:
            samples = np.asarray(self._arrays[level.index][selection])
        except Exception as error:  # each codec has errors of its own
            raise DamagedTileError(str(error)) from error
        kept = [axis for axis in self._axes if axis in spans]
        samples = np.atleast_3d(samples.transpose([kept.index(axis) for axis in "yxc" if axis in kept]))
        return samples[..., self._channels].astype(samples.dtype.newbyteorder("="), copy=False)


def _ome_attributes(group: zarr.Group) -> Json:
    attributes: Json = group.attrs.asdict()
    return attributes.get("ome", attributes)


def _image_group(root: zarr.Group) -> zarr.Group:
    """The group that holds the scan. bioformats2raw puts each image, the label too, in a group of its own."""
    if "multiscales" in _ome_attributes(root):
        return root
    images = [group for _, group in root.groups() if "multiscales" in _ome_attributes(group)]
    scans = [group for group in images if not is_associated(_ome_attributes(group)["multiscales"][0].get("name", ""))]
    if not scans:
        raise SlideError("the Zarr folder holds no OME-Zarr image; export the slide as OME-Zarr or OME-TIFF")
    if len(scans) > 1:
        raise several_images(len(scans))
    return scans[0]


def _channels(group: zarr.Group) -> list[Channel]:
    described = _ome_attributes(group).get("omero", {}).get("channels", [])
    return [Channel(each.get("label", ""), int(each.get("color", "0").lstrip("#"), 16)) for each in described]
