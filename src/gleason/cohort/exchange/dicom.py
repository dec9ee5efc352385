"""A segmentation and a measurement report for each DICOM slide, in the slide's own study."""

from collections.abc import Sequence
from pathlib import Path

from pydicom import Dataset
from pydicom.misc import is_dicom

from gleason.cohort.exchange.dicom_report import measurement_report
from gleason.cohort.exchange.dicom_segmentation import segmentation
from gleason.cohort.exchange.files import Exported, exporting_into, file_stems, rows_with_maps
from gleason.cohort.store import Cohort
from gleason.errors import SlideError
from gleason.results.row import rows_by_slide
from gleason.slides import slide_files
from gleason.slides.readers.dicom_frames import DicomFile

_NOT_DICOM = "it is not a DICOM slide; convert it with wsidicomizer, and grade the converted slide"


def export_dicom(cohort: Cohort, target: Path) -> Exported:
    exported, slides = Exported(), rows_by_slide(cohort.rows)
    stems = file_stems(slides)
    with exporting_into(target, "dicom") as staging:
        for folder, rows in slides.items():
            with exported.leaving_out(rows[0].result.file_name):
                levels = _levels(slide_files(cohort.slide_path(rows[0].folder)))
                mapped = rows_with_maps(cohort, rows, exported)
                if not mapped:
                    continue
                try:
                    segments = segmentation(mapped, levels)
                    report = measurement_report(mapped, segments, levels)
                except (AttributeError, ValueError) as error:  # how highdicom refuses a source
                    raise SlideError("its DICOM header lacks what is needed to place a segmentation on it") from error
                files = {f"{stems[folder]}.seg.dcm": segments, f"{stems[folder]}.sr.dcm": report}
                for name, dataset in files.items():
                    dataset.save_as(staging / name)
                exported.add(mapped, *(target / name for name in files))
        if not exported.written:
            raise exported.nothing(f"{cohort.out} has no DICOM slide with a map to export")
    return exported


def _levels(files: Sequence[Path]) -> list[Dataset]:
    """The headers of a slide's levels, the finest first."""
    opened = [DicomFile(file) for file in files if file.is_file() and is_dicom(file)]
    scans = [file for file in opened if file.is_scan]
    if not scans:
        raise SlideError(_NOT_DICOM)
    if not all(file.scale for file in scans):
        raise SlideError("its DICOM header gives no pixel spacing, so a segmentation cannot be placed on it")
    return [file.header for file in sorted(scans, key=lambda file: file.scale or ())]
