"""A slide's map as a binary, tiled DICOM Segmentation. Needs the extra `dicom`."""

from collections.abc import Sequence
from typing import Any

import highdicom
import numpy as np
from highdicom.seg import SegmentDescription
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code
from pydicom.uid import generate_uid

from gleason.geometry import MAP_MPP, Array
from gleason.grading.corrections import as_reviewed
from gleason.labels import BENIGN, CRIBRIFORM, UNLABELLED, Colour
from gleason.results import Row
from gleason.results.corrections import TISSUE_CLASSES
from gleason.results.provenance import SlideInfo
from gleason.results.result import NOTICE
from gleason.version import __version__

_MAX_PIXELS = 100_000_000
_TILE = (512, 512)
_PATTERN_CODES = {3: "369772003", 4: "369773008", 5: "369774002"}  # of SNOMED CT
_NOT_EXAMINED = UNLABELLED
_NOMINAL_THICKNESS_MM = 0.001
# A slide must have these, if only empty, but anonymisers and converters leave them out.
_MAY_BE_EMPTY = (
    *("PatientID", "PatientName", "PatientBirthDate", "PatientSex"),
    *("StudyID", "StudyDate", "StudyTime", "AccessionNumber"),
    *("IssuerOfTheContainerIdentifierSequence", "ContainerTypeCodeSequence"),
)
_MAY_BE_EMPTY_IN_A_SPECIMEN = ("IssuerOfTheSpecimenIdentifierSequence", "SpecimenPreparationSequence")


def new_series(number: int) -> dict[str, Any]:
    """The arguments with which highdicom starts a series of one object."""
    return {
        "series_instance_uid": highdicom.UID(),
        "series_number": number,
        "sop_instance_uid": highdicom.UID(),
        "instance_number": 1,
        "manufacturer": "gleason",
        "manufacturer_model_name": "gleason",
        "software_versions": __version__,
        "device_serial_number": "none",
        "specific_character_set": "ISO_IR 192",
    }


def segmentation(mapped: Sequence[Row], levels: Sequence[Dataset]) -> highdicom.seg.Segmentation:
    """The maps of one slide's results, with a segment for each class that they hold. `levels` are its headers."""
    slide = (mapped[0].basis or mapped[0].result).slide
    assert slide
    cells = _whole_map(mapped, slide)
    values = np.unique(cells[cells > 0]).tolist() or [BENIGN]
    numbers = np.zeros(256, np.uint8)
    numbers[values] = range(1, len(values) + 1)

    for level in levels:
        _complete(level)
    source, measures = _level_for_map(levels, slide), None
    if source is None:
        # Some viewers round the ratio of two spacings to a whole number.
        source, factor = levels[0], max(1, int(MAP_MPP / max(slide.mpp)))
        spacing = (_spacing_mm(source) * factor).tolist()
        measures = highdicom.PixelMeasuresSequence(spacing, _measures(source).SliceThickness)
        cells = _reduced(cells, source, _cells_per_pixel(source, source, slide), factor)
    else:
        cells = _reduced(cells, source, _cells_per_pixel(source, levels[0], slide), 1)
    return highdicom.seg.Segmentation(
        [source],
        numbers[cells],
        "BINARY",
        [_segment(number, value, mapped) for number, value in enumerate(values, 1)],
        content_label="GLEASON",
        content_description=NOTICE,
        series_description="Gleason patterns, for research",
        pixel_measures=measures,
        tile_pixel_array=True,
        tile_size=_TILE,
        dimension_organization_type="TILED_FULL",
        omit_empty_frames=False,
        **new_series(901),
    )


def _complete(level: Dataset) -> None:
    """Fill the gaps that real headers have, in memory: the segmentation copies from them, and would be invalid."""
    for keyword in _MAY_BE_EMPTY:
        level.setdefault(keyword, None)
    for specimen in level.get("SpecimenDescriptionSequence", []):
        for keyword in _MAY_BE_EMPTY_IN_A_SPECIMEN:
            specimen.setdefault(keyword, None)
    level.FrameOfReferenceUID = level.get("FrameOfReferenceUID") or generate_uid(entropy_srcs=[level.SeriesInstanceUID])
    level.PositionReferenceIndicator = "SLIDE_CORNER"
    level.TotalPixelMatrixOriginSequence = level.get("TotalPixelMatrixOriginSequence") or [Dataset()]
    for axis in "XY":
        level.TotalPixelMatrixOriginSequence[0].setdefault(f"{axis}OffsetInSlideCoordinateSystem", 0)
    measures = _measures(level)
    measures.SliceThickness = measures.get("SliceThickness") or _NOMINAL_THICKNESS_MM
    measures.pop("SpacingBetweenSlices", None)  # a map has one plane


def _whole_map(mapped: Sequence[Row], slide: SlideInfo) -> Array:
    """Mask values from the slide's corner on."""
    cells = np.zeros((slide.box.height, slide.box.width), np.uint8)
    for maps in filter(None, (as_reviewed(row).maps for row in mapped)):
        shared = maps.box & slide.box
        own = np.where(maps.unexamined > 0, np.uint8(_NOT_EXAMINED), maps.with_subtypes(maps.classes))
        own = own[shared.within(maps.box)]
        np.copyto(cells[shared.within()], own, where=own > 0)
    return cells


def _level_for_map(levels: Sequence[Dataset], slide: SlideInfo) -> Dataset | None:
    """The coarsest level that loses no cell of the map, unless it is huge. Viewers overlay best on a level."""
    for level in reversed(levels):
        if max(_cells_per_pixel(level, levels[0], slide)) <= 1:
            return level if level.TotalPixelMatrixRows * level.TotalPixelMatrixColumns <= _MAX_PIXELS else None
    return None


def _measures(level: Dataset) -> Dataset:
    return level.SharedFunctionalGroupsSequence[0].PixelMeasuresSequence[0]


def _spacing_mm(level: Dataset) -> Array:
    """Between rows, and between columns."""
    return np.array(_measures(level).PixelSpacing, float)


def _cells_per_pixel(level: Dataset, finest: Dataset, slide: SlideInfo) -> Array:
    """Down and across. It goes by way of level-0 pixels, as the user may have corrected the slide's scale."""
    return _spacing_mm(level) / _spacing_mm(finest) * slide.mpp[::-1] / MAP_MPP


def _reduced(cells: Array, level: Dataset, cells_per_pixel: Array, factor: int) -> Array:
    """For each square of `factor` pixels of a level, the cell that its centre lies in."""
    rows = ((np.arange(0, level.TotalPixelMatrixRows, factor) + factor / 2) * cells_per_pixel[0]).astype(int)
    columns = ((np.arange(0, level.TotalPixelMatrixColumns, factor) + factor / 2) * cells_per_pixel[1]).astype(int)
    padded = np.pad(cells, ((0, 1), (0, 1)))  # a level may reach past the slide's edge
    return padded.take(columns, axis=1, mode="clip").take(rows, axis=0, mode="clip")


def _segment(number: int, value: int, mapped: Sequence[Row]) -> SegmentDescription:
    label, meaning, colour = _meaning(value)
    model = mapped[0].result.model
    return SegmentDescription(
        number,
        label,
        codes.SCT.Tissue if meaning == codes.SCT.Tissue else codes.SCT.MorphologicallyAbnormalStructure,
        meaning,
        "SEMIAUTOMATIC" if any(row.confirmed for row in mapped) else "AUTOMATIC",
        highdicom.AlgorithmIdentificationSequence(
            "gleason", codes.DCM.ArtificialIntelligence, model.checksum[:16] or "-"
        ),
        tracking_uid=highdicom.UID(),
        tracking_id=label,
        display_color=highdicom.color.CIELabColor.from_rgb(*colour),
    )


def _meaning(value: int) -> tuple[str, Code, Colour]:
    """The label, code and colour of a mask value. Tissue that nobody vouched for is not called benign."""
    if value == _NOT_EXAMINED:
        return "Tissue not examined", codes.SCT.Tissue, (85, 85, 85)
    kind = next(each for each in TISSUE_CLASSES.values() if each.value == value)
    if value == BENIGN:
        return "Other tissue examined", codes.SCT.Tissue, kind.colour
    if (pattern := 4 if value == CRIBRIFORM else value) in _PATTERN_CODES:
        return kind.title, Code(_PATTERN_CODES[pattern], "SCT", f"Gleason Pattern {pattern}"), kind.colour
    return kind.title, codes.SCT.Neoplasm, kind.colour
