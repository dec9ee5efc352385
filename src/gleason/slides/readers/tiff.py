"""TIFF, SVS and OME-TIFF, read tile by tile. For JPEG this is several times faster than going through OpenSlide."""

import logging
import threading
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

import numpy as np
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TIFF, TiffFile, TiffFileError, TiffFrame, TiffPage

from gleason.errors import SlideError
from gleason.geometry import Array, Box
from gleason.slides.readers.jpeg import decode_jpeg, with_reductions
from gleason.slides.readers.tiff_layout import TiffLayout
from gleason.slides.rgb import is_rgb_decoded_as_ycbcr
from gleason.slides.source import TRUNCATED, DamagedTileError, Level, Source

logging.getLogger("tifffile").addHandler(logging.NullHandler())  # faults reach the user as our errors

_COLOUR_SPACES = (
    PHOTOMETRIC.RGB,
    PHOTOMETRIC.YCBCR,
    PHOTOMETRIC.PALETTE,
    PHOTOMETRIC.MINISBLACK,
    PHOTOMETRIC.MINISWHITE,
)
_JPEG_2000: tuple[int, ...] = (
    COMPRESSION.APERIO_JP2000_YCBC,
    COMPRESSION.JPEG_2000_LOSSY,
    COMPRESSION.APERIO_JP2000_RGB,
    COMPRESSION.JPEG2000,
)


def open_tiff(path: Path) -> Source:
    with ExitStack() as cleanup:
        tiff = cleanup.enter_context(TiffFile(path))
        if _needs_openslide(tiff):
            from gleason.slides.readers.vendor import VendorSource  # slow to load

            return VendorSource(path)
        source = TiffSource(tiff)
        cleanup.pop_all()
        return source


def _needs_openslide(tiff: TiffFile) -> bool:
    """Whether the vendor overlaps, offsets or colours its tiles in a way of its own."""
    page = tiff.pages.first
    if page.is_ndpi or page.is_scn or page.is_bif or page.is_philips or page.software.startswith("MedScan"):
        return True
    if page.is_svs and page.compression == COMPRESSION.APERIO_JP2000_YCBC:  # other writers put RGB under this code
        return True
    is_subsampled = page.photometric == PHOTOMETRIC.YCBCR and page.subsampling != (1, 1)
    return is_subsampled and page.compression not in (COMPRESSION.JPEG, *_JPEG_2000)


class TiffSource(Source):
    def __init__(self, tiff: TiffFile) -> None:
        self._tiff = tiff
        self._lock = threading.Lock()
        layout = TiffLayout(tiff)
        self._planes, self._keyframes = layout.planes, layout.keyframes
        base = layout.main.keyframe
        self._require_readable(base)
        self.format = {"svs": "Aperio SVS", "ome": "OME-TIFF"}.get(layout.main.kind, "TIFF")
        self.scale, self.scale_source = layout.scale, layout.scale_source
        self.focal_planes = len(self._planes[0]) * base.imagedepth
        self.levels = []
        for level in layout.levels:
            page = self._keyframes[level.index]
            self.levels += with_reductions(level) if page.is_tiled and _is_plain_jpeg(page) else [level]

        self.profile, self.is_lossy = base.iccprofile, _is_plain_jpeg(base)
        if base.photometric == PHOTOMETRIC.PALETTE:
            self.palette = np.asarray(base.colormap).T
        alphas = {EXTRASAMPLE.ASSOCALPHA, EXTRASAMPLE.UNASSALPHA}
        self.has_alpha = bool(base.extrasamples) and base.extrasamples[0] in alphas
        self.is_premultiplied = self.has_alpha and base.extrasamples[0] == EXTRASAMPLE.ASSOCALPHA
        self._jpeg_is_rgb = False
        if _is_plain_jpeg(base) and base.photometric == PHOTOMETRIC.YCBCR:
            self._jpeg_is_rgb = is_rgb_decoded_as_ycbcr(self)
        if base.compression == COMPRESSION.JPEG_2000_LOSSY and not self._levels_agree():
            self.levels = self.levels[:1]

        # As OpenSlide does. QuPath opens OME-TIFF with Bio-Formats instead, which counts from the corner.
        if self.format == "TIFF" and base.is_tiled and self.stored_tiles is not None:
            scanned = Box.around(self.stored_tiles)
            self.bounds_origin = (scanned.x * base.tilewidth, scanned.y * base.tilelength)

    def _require_readable(self, base: TiffPage) -> None:
        if base.photometric not in _COLOUR_SPACES:
            raise SlideError(f"the colour space {PHOTOMETRIC(base.photometric).name} is not supported; save it as RGB")
        if not _is_plain_jpeg(base) and base.compression not in TIFF.DECOMPRESSORS:
            raise SlideError(f"TIFF compression {int(base.compression)} is not supported; export it with JPEG tiles")
        for page in (page for planes in self._planes.values() for plane in planes for page in plane):
            if np.add(page.dataoffsets, page.databytecounts).max() > self._tiff.filehandle.size:
                raise SlideError(TRUNCATED)

    def _levels_agree(self) -> bool:
        """Whether the two finest levels are known to have the same colour in their corner.

        In JPEG 2000, libvips 8.18 converts each reduced level to YCbCr once more than the level before it.
        """
        try:
            tiles = [self.read_tile(level, 0, 0) for level in self.levels[:2]]
        except DamagedTileError:
            return False
        if len(tiles) < 2 or tiles[0] is None or tiles[1] is None:
            return False
        corner = self.levels[0].tile_box(0, 0)
        reduced_corner = corner.scaled(1 / self.levels[1].downsample[0])
        full, reduced = tiles[0][corner.within()].mean(axis=(0, 1)), tiles[1][reduced_corner.within()].mean(axis=(0, 1))
        return bool(np.abs(full - reduced).max() <= 0.05 * full.max())

    @cached_property
    def stored_tiles(self) -> Array | None:
        columns, rows = self.levels[0].grid
        stored = np.ones(rows * columns, bool)
        for page, first in self._segments(self.levels[0]):
            sizes = page.databytecounts[first : first + rows * columns]
            if len(sizes) < rows * columns:  # those that the header lacks are reported as damage
                return None
            stored &= np.array(sizes) > 0
        return stored.reshape(rows, columns)

    def _segments(self, level: Level) -> list[tuple[TiffPage | TiffFrame, int]]:
        """For each separately stored channel of the focal plane, its page and the number of its first tile."""
        columns, rows = level.grid
        planes = self._planes[level.index]
        separate_samples, depth = self._keyframes[level.index].shaped[:2]
        plane, within_page = divmod(self.focal_plane, depth)
        firsts = [(sample * depth + within_page) * rows * columns for sample in range(separate_samples)]
        return [(page, first) for page in planes[plane] for first in firsts]

    def read_tile(self, level: Level, column: int, row: int) -> Array | None:
        offset = row * level.grid[0] + column
        tiles = [(page, first + offset) for page, first in self._segments(level)]
        try:
            if not all(page.databytecounts[number] for page, number in tiles):
                return None
            samples = [self._decode(page, number, level) for page, number in tiles]
            return samples[0] if len(samples) == 1 else np.concatenate(samples, axis=2)
        except NotImplementedError as error:
            raise SlideError("the TIFF's kind of samples is not supported; export it with JPEG tiles") from error
        except (ValueError, RuntimeError, IndexError, TiffFileError) as error:  # what the codecs raise
            raise DamagedTileError(str(error)) from error

    def _decode(self, page: TiffPage | TiffFrame, number: int, level: Level) -> Array:
        with self._lock:
            self._tiff.filehandle.seek(page.dataoffsets[number])
            data = self._tiff.filehandle.read(page.databytecounts[number])
        keyframe = self._keyframes[level.index]
        if _is_plain_jpeg(keyframe):
            is_rgb = self._jpeg_is_rgb or keyframe.photometric == PHOTOMETRIC.RGB
            return decode_jpeg(data, level, is_rgb=is_rgb, tables=page.jpegtables)
        if keyframe.compression in _JPEG_2000:  # tifffile refuses it in YCbCr
            return np.atleast_3d(TIFF.DECOMPRESSORS[COMPRESSION.JPEG2000](data))
        return np.asarray(keyframe.decode(data, number, jpegtables=page.jpegtables)[0])[0]

    def close(self) -> None:
        self._tiff.close()


def _is_plain_jpeg(page: TiffPage) -> bool:
    """Whether each tile is an 8-bit JPEG in colour or grey."""
    return page.compression == COMPRESSION.JPEG and page.bitspersample == 8 and page.shaped[-1] in (1, 3)
