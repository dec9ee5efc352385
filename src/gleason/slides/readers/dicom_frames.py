"""One file of a DICOM slide: its header, and its frames' places and pixels."""

import os
import struct
from collections.abc import Callable
from functools import cached_property
from itertools import pairwise
from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
from pydicom import encaps, uid

from gleason.errors import SlideError
from gleason.geometry import Array, Scale
from gleason.slides.readers.jpeg import decode_jpeg
from gleason.slides.source import TRUNCATED, Level

_ITEM_HEADER_BYTES = 8
_CODECS: dict[str, str] = {
    **dict.fromkeys(map(str, uid.JPEG2000TransferSyntaxes), "jpeg2k"),
    **dict.fromkeys(map(str, uid.JPEGLSTransferSyntaxes), "jpegls"),
    **dict.fromkeys(map(str, (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)), "jpeg8"),
    **dict.fromkeys(("1.2.840.10008.1.2.4.110", "1.2.840.10008.1.2.4.111", "1.2.840.10008.1.2.4.112"), "jpegxl"),
}
_UNCOMPRESSED = (uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian)


class DicomFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        with path.open("rb") as file:
            self.header = pydicom.dcmread(file, stop_before_pixels=True)
            self._syntax = self.header.file_meta.TransferSyntaxUID
            self._pixels_start = file.tell() + (8 if self._syntax == uid.ImplicitVRLittleEndian else 12)
        self.is_jpeg = self._syntax == uid.JPEGBaseline8Bit

    @property
    def is_scan(self) -> bool:
        """Whether it is a level of a slide, and not a label, an overview or another kind of object."""
        is_slide = self.header.get("SOPClassUID") == uid.VLWholeSlideMicroscopyImageStorage
        return is_slide and (not self.header.get("ImageType") or self.header.ImageType[2] == "VOLUME")

    @property
    def size(self) -> tuple[int, int]:
        return self.header.TotalPixelMatrixColumns, self.header.TotalPixelMatrixRows

    @property
    def scale(self) -> Scale | None:
        try:
            row_mm, column_mm = self.header.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0].PixelSpacing
            return Scale(float(column_mm) * 1000, float(row_mm) * 1000)
        except (AttributeError, IndexError, TypeError):
            return None

    @property
    def origin_mm(self) -> list[float]:
        """Where it lies on the glass: x, y and the focal depth."""
        origin = (self.header.get("TotalPixelMatrixOriginSequence") or [pydicom.Dataset()])[0]
        return [float(origin.get(f"{axis}OffsetInSlideCoordinateSystem") or 0) for axis in "XYZ"]

    @property
    def focal_planes(self) -> int:
        return int(self.header.get("TotalPixelMatrixFocalPlanes") or 1)

    @property
    def profile(self) -> bytes | None:
        return (self.header.get("OpticalPathSequence") or [self.header])[0].get("ICCProfile")

    def require_readable(self) -> None:
        if not (self.is_jpeg or self._syntax in _CODECS or self._syntax in _UNCOMPRESSED):
            raise SlideError(f"DICOM in {self._syntax.name} is not supported; export it with JPEG or JPEG 2000 tiles")

    def places(self, level: Level) -> Array:
        """The focal plane, row and column of each frame. Frames of further optical paths lie past the last plane."""
        columns, rows = level.grid
        per_frame = self.header.get("PerFrameFunctionalGroupsSequence")
        is_in_order = self.header.get("DimensionOrganizationType") == "TILED_FULL"
        if is_in_order or not per_frame or "PlanePositionSlideSequence" not in per_frame[0]:
            numbers = np.arange(self._frame_count) + self.header.get("ConcatenationFrameOffsetNumber", 0)
            return np.column_stack([numbers // (rows * columns), numbers // columns % rows, numbers % columns])
        positions = [frame.PlanePositionSlideSequence[0] for frame in per_frame]
        tops = [position.RowPositionInTotalImagePixelMatrix for position in positions]
        lefts = [position.ColumnPositionInTotalImagePixelMatrix for position in positions]
        cells, rest = np.divmod(np.column_stack([tops, lefts]) - 1, (level.tile_height, level.tile_width))
        if rest.any() or cells.min() < 0:
            raise SlideError("the DICOM frames do not lie on a grid, which is not supported; export a tiled TIFF")
        planes = np.zeros(len(cells), int)
        if self.focal_planes > 1:
            depths = [float(position.ZOffsetInSlideCoordinateSystem) for position in positions]
            planes = np.unique(depths, return_inverse=True)[1]
        return np.column_stack([planes, cells])

    def read_frame(self, number: int, level: Level, *, jpeg_is_rgb: bool) -> Array:
        """The samples of a frame. Raises ValueError or RuntimeError if it is damaged."""
        start, stop = self._frame_spans[number]
        with self._path.open("rb") as file:
            file.seek(start)
            data = file.read(stop - start)
        if self._syntax in _UNCOMPRESSED:
            samples = np.frombuffer(data, f"<u{self.header.BitsAllocated // 8}")
            if self.header.get("PlanarConfiguration"):
                return samples.reshape(-1, level.tile_height, level.tile_width).transpose(1, 2, 0)
            return samples.reshape(level.tile_height, level.tile_width, -1)
        data = b"".join(encaps.generate_fragments(data))
        if self.is_jpeg:
            return decode_jpeg(data, level, is_rgb=jpeg_is_rgb or self.header.PhotometricInterpretation == "RGB")
        decode: Callable[[bytes], Array] = getattr(imagecodecs, f"{_CODECS[self._syntax]}_decode")
        return np.atleast_3d(decode(data))

    @cached_property
    def _frame_count(self) -> int:
        count = int(self.header.get("NumberOfFrames") or 1)
        if count * _ITEM_HEADER_BYTES > self._path.stat().st_size:
            raise SlideError(TRUNCATED)
        return count

    @cached_property
    def _frame_spans(self) -> list[tuple[int, int]]:
        """Where each frame starts and stops in the file."""
        edges = self._uncompressed_edges() if self._syntax in _UNCOMPRESSED else self._compressed_edges()
        if len(edges) <= self._frame_count or edges[-1] > self._path.stat().st_size:
            raise SlideError(TRUNCATED)
        return list(pairwise(edges))

    def _uncompressed_edges(self) -> range:
        header = self.header
        frame_bytes = header.Rows * header.Columns * header.SamplesPerPixel * header.BitsAllocated // 8
        return range(self._pixels_start, self._pixels_start + frame_bytes * self._frame_count + 1, frame_bytes)

    def _compressed_edges(self) -> list[int]:
        with self._path.open("rb") as file:
            try:
                file.seek(self._pixels_start)
                offsets = encaps.parse_basic_offsets(file)
                _, fragments = encaps.parse_fragments(file)
                file.seek(fragments[-1] + _ITEM_HEADER_BYTES - 4)
                (last_length,) = struct.unpack("<L", file.read(4))
            except (ValueError, IndexError, struct.error) as error:
                raise SlideError(TRUNCATED) from error
            end = file.seek(last_length, os.SEEK_CUR)
        if len(fragments) <= self._frame_count:
            return [*fragments, end]
        if not offsets and self._frame_count > 1:
            raise SlideError("the DICOM frames are split up and have no offset table; export a tiled TIFF")
        return [*(fragments[0] + offset for offset in offsets or [0]), end]
