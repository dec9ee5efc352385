"""Scanner formats that OpenSlide reads for us: NDPI, MIRAX, Leica, Philips, Ventana and others."""

from pathlib import Path

import numpy as np
import openslide

from gleason.errors import SlideError, install_command
from gleason.geometry import Array, Scale
from gleason.slides.source import DamagedTileError, Level, Source

_TILE = 512


class VendorSource(Source):
    def __init__(self, path: Path) -> None:
        self._path = path
        try:
            self._handle = openslide.OpenSlide(path)
        except openslide.OpenSlideError as error:
            raise SlideError(
                "the file is damaged, incomplete or of a kind that OpenSlide cannot read; export it as a tiled TIFF"
            ) from error
        header = self._handle.properties
        self.format = f"{header[openslide.PROPERTY_NAME_VENDOR]} (OpenSlide)"
        self.levels = [
            Level(index, *self._handle.level_dimensions[index], _TILE, _TILE, (factor, factor))
            for index, factor in enumerate(self._handle.level_downsamples)
        ]
        self.bounds_origin = (int(header.get("openslide.bounds-x", 0)), int(header.get("openslide.bounds-y", 0)))
        self.scenes = int(header.get("zeiss.Information.Image.SizeS", 1))
        offsets = [header.get(f"hamamatsu.{axis}OffsetFromSlideCentre") for axis in "XY"]
        self.centre_nm = (float(offsets[0]), float(offsets[1])) if offsets[0] and offsets[1] else None
        self.profile = self._handle.color_profile.tobytes() if self._handle.color_profile else None
        if "openslide.mpp-x" in header and "openslide.mpp-y" in header:
            self.scale = Scale(float(header["openslide.mpp-x"]), float(header["openslide.mpp-y"]))
            self.scale_source = "the scanner's header"

    def read_tile(self, level: Level, column: int, row: int) -> Array:
        box = level.tile_box(column, row)
        corner = (round(box.x * level.downsample[0]), round(box.y * level.downsample[1]))
        try:
            return np.asarray(self._handle.read_region(corner, level.index, (box.width, box.height)))
        except openslide.OpenSlideError:
            # An error latches on its handle, and may have been another thread's: ask a fresh one.
            handle = openslide.OpenSlide(self._path)
            self._handle = openslide.OpenSlide(self._path)
        try:
            return np.asarray(handle.read_region(corner, level.index, (box.width, box.height)))
        except openslide.OpenSlideError as error:
            raise DamagedTileError(str(error)) from error

    def close(self) -> None:
        self._handle.close()


def open_czi(path: Path) -> Source:
    try:
        return VendorSource(path)
    except SlideError as refusal:  # above all of JPEG XR, which Zeiss's scanners write by default
        try:
            from gleason.slides.readers.czi import CziSource
        except ImportError as error:
            raise SlideError(f"{refusal}, or add Zeiss's reader with: {install_command('czi')}") from error
    return CziSource(path)
