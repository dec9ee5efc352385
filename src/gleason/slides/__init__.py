"""Any image, read at a physical scale. To add a file format, see `formats.py`."""

from gleason.slides.finding import files_by_slide, find_slides, slide_files, slide_path
from gleason.slides.opening import array_slide, check_mpp, open_slide, open_source, slide_facts
from gleason.slides.slide import Slide, TileCache

__all__ = [
    "Slide",
    "TileCache",
    "array_slide",
    "check_mpp",
    "files_by_slide",
    "find_slides",
    "open_slide",
    "open_source",
    "slide_facts",
    "slide_files",
    "slide_path",
]
