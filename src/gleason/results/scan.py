"""What can be wrong with a scan: the reasons for which tissue goes unexamined, and the quality of the rest."""

from typing import NamedTuple

from gleason.geometry import Array, Box, cells_to_mm2
from gleason.labels import count_values
from gleason.records import Record


class Cause(NamedTuple):
    code: int
    """In the map of unexamined tissue. Stored, so never renumbered."""
    words: str
    """Completes "This tissue is ..."."""
    remedy: str


UNEXAMINED = {
    "ink": Cause(1, "under ink", "clean the slide and scan it again"),
    "blur": Cause(2, "out of focus", "scan the slide again"),
    "unreadable": Cause(3, "in a damaged part of the file", "copy the file again, or scan the slide again"),
    "unscanned": Cause(4, "in a part of the slide that was not scanned", "scan the slide again"),
    "discoloured": Cause(5, "not in the colours of H&E", "check the stain and the coverslip, and scan the slide again"),
    "faded": Cause(6, "too faded to be made out", "stain the slide again"),
    "stray": Cause(7, "at no position of the array", "check the array's picture in the slide's report"),
    "artefact": Cause(8, "taken for an artefact by the model", "check the slide, and scan it again"),
}


def area_by_cause(unexamined: Array) -> dict[str, float]:
    """The mm² of each cause that a map of unexamined tissue holds."""
    counts = count_values(unexamined)
    return {name: cells_to_mm2(counts[cause.code]) for name, cause in UNEXAMINED.items() if counts[cause.code]}


# Each limit lies just beyond what clean scans measure: see docs/scans.md.
_MIN_SHARPNESS = 0.6
_MAX_FINE_SHARPNESS = 0.7
_MAX_DENSITY, _MAX_HAZY_DENSITY, _MAX_HAZE = 0.36, 0.25, 1.7
_MIN_NUCLEUS_UM, _MAX_NUCLEUS_UM = 3.6, 7.5
_MIN_PALE_MM2, _MIN_FOLDED_MM2 = 0.02, 0.04
_MIN_SOFT_MM2 = 0.1  # more than the rim that is left round a blurred area
CHECK_SCALE = "check the size of a pixel, and correct it with --mpp"


class Area(Record):
    """A part of the examined tissue."""

    mm2: float = 0
    places: list[Box] = []
    """Round its largest pieces, in cells from the slide's top left corner."""


class Quality(Record):
    """Measures of the tissue that was examined. None where one could not be taken."""

    sharpness: float | None = None
    """Detail at 1 µm over detail at about 6 µm."""
    fine_sharpness: float | None = None
    """The same at 0.125 µm, which no microscope resolves. Only for scans that claim 0.3 µm/px or finer."""
    nucleus_um: float | None = None
    """The width of the most distinct nuclei, across their dark middle."""
    nucleus_contrast: float | None = None
    """How far those nuclei stand out from their surroundings, in optical density."""
    density: float | None = None
    """The optical density in red light, which haematoxylin absorbs, that three quarters of the tissue exceed."""
    soft: Area = Area()
    """What is a little out of focus."""
    pale: Area = Area()
    """Where even the nuclei are pale."""
    folded: Area = Area()
    """What is as dark as several layers of tissue."""

    @property
    def doubts(self) -> dict[str, list[Box]]:
        """A sentence for each way in which the scan is too poor to be trusted, with its places: none if all over."""
        doubts: dict[str, list[Box]] = {}

        def doubt_area(area: Area, least_mm2: float, fault: str) -> None:
            if area.mm2 >= least_mm2:
                text = f"{area.mm2:.2f} mm² of the tissue is {fault} that cancer may be missed or misgraded."
                doubts[text] = area.places

        if about_scale := self._doubt_about_scale:
            doubts[f"{about_scale}: {CHECK_SCALE}."] = []
        else:
            doubt_area(self.soft, _MIN_SOFT_MM2, "so soft")
        if self._is_thick:
            doubts["The section is thick or overstained, which can make glands look fused."] = []
        else:
            doubt_area(self.folded, _MIN_FOLDED_MM2, "folded, or so dark")
        doubt_area(self.pale, _MIN_PALE_MM2, "so pale")
        return doubts

    @property
    def _doubt_about_scale(self) -> str | None:
        if self.fine_sharpness is not None and self.fine_sharpness > _MAX_FINE_SHARPNESS:
            return "The detail is far too small for the stated scale"
        if self.sharpness is not None and self.sharpness < _MIN_SHARPNESS:
            return "The scan is soft. If it is in focus, its scale may be wrong"
        if self.nucleus_um is not None and self.nucleus_um > _MAX_NUCLEUS_UM:
            return "The nuclei are too large for the stated scale"
        if self.nucleus_um is not None and self.nucleus_um < _MIN_NUCLEUS_UM:
            return "The nuclei are too small for the stated scale"
        return None

    @property
    def _is_thick(self) -> bool:
        """Whether the tissue is very dense, or dense with nuclei that stand out little from the layers round them."""
        if self.density is None:
            return False
        is_hazy = self.nucleus_contrast is not None and self.density > _MAX_HAZE * self.nucleus_contrast
        return self.density > (_MAX_HAZY_DENSITY if is_hazy else _MAX_DENSITY)
