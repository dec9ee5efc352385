"""A slide's grades and measurements as a DICOM measurement report (template TID 1500). Needs the extra `dicom`."""

from collections.abc import Iterator, Sequence

import highdicom
import numpy as np
import shapely
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from gleason.cohort.exchange.dicom_segmentation import new_series
from gleason.geometry import Array
from gleason.grading.corrections import as_reviewed
from gleason.results import Row
from gleason.results.corrections import TISSUE_CLASSES
from gleason.results.findings import Findings
from gleason.results.outlines import outline
from gleason.results.provenance import Point
from gleason.version import __version__

_Group = sr.PlanarROIMeasurementsAndQualitativeEvaluations

_OWN_SCHEME = "99GLEASON"  # DICOM leaves names that start with 99 for private schemes
_MM, _MM2, _PERCENT = Code("mm", "UCUM", "mm"), Code("mm2", "UCUM", "mm2"), Code("%", "UCUM", "%")
_MEASURES = {
    "tissue_mm2": ("tissue-area", "Area of tissue examined", _MM2),
    "total_unexamined_mm2": ("unexamined-area", "Area of tissue not examined", _MM2),
    "tumour_mm2": ("tumour-area", "Area of tumour", _MM2),
    "length_mm": ("core-length", "Length of core", _MM),
    "tumour_length_mm": ("tumour-length", "Length of tumour, foci summed", _MM),
    "tumour_span_mm": ("tumour-span", "Length of tumour, end to end", _MM),
    "cribriform_mm2": ("cribriform-area", "Area of cribriform glands", _MM2),
    "cribriform_percent": ("cribriform-share", "Share of pattern 4 that is cribriform", _PERCENT),
    "cribriform_diameter_mm": ("cribriform-diameter", "Largest diameter of cribriform glands", _MM),
    "intraductal_mm2": ("intraductal-area", "Area of intraductal carcinoma", _MM2),
}


def measurement_report(
    rows: Sequence[Row], segments: highdicom.seg.Segmentation, levels: Sequence[Dataset]
) -> sr.Comprehensive3DSR:
    """A group of measurements for each result, core and nodule.

    The Slim viewer shows a report only if it is about a specimen, and every group has a finding and a region.
    """
    source = levels[0]
    device = sr.DeviceObserverIdentifyingAttributes(highdicom.UID(), name=f"gleason {__version__}")
    specimen = source.SpecimenDescriptionSequence[0]
    subject = sr.SubjectContextSpecimen(specimen.SpecimenUID, specimen.SpecimenIdentifier, source.ContainerIdentifier)
    context = sr.ObservationContext(
        observer_device_context=sr.ObserverContext(codes.DCM.Device, device),
        subject_context=sr.SubjectContext(sr.CodedConcept("121027", "DCM", "Specimen"), subject),
    )
    groups = [group for row in rows for group in _result_groups(row, source)]
    content = sr.MeasurementReport(context, _own("grading", "Gleason grading, for research only"), groups)
    return sr.Comprehensive3DSR(
        [source, segments],
        content,
        is_complete=True,
        series_description="Gleason grading, for research",
        **new_series(902),
    )


def _own(value: str, meaning: str) -> Code:
    return Code(value, _OWN_SCHEME, meaning)


def _result_groups(row: Row, source: Dataset) -> Iterator[_Group]:
    final = as_reviewed(row)
    maps, slide = (row.basis or row.result).maps, final.slide
    assert maps
    assert slide
    if row.confirmed:
        state = _own("confirmed", "Confirmed by a reviewer")
    elif final.needs_review:
        state = _own("needs-review", "The model's result, which needs review")
    else:
        state = _own("unreviewed", "The model's result, not reviewed")

    def around(cells: Array) -> sr.ImageRegion3D:
        corners = shapely.get_coordinates(outline(cells, maps.box).convex_hull)
        return _region([slide.to_pixels(*corner) for corner in corners.tolist()], source)

    tissue = maps.examination.all_tissue
    name, whole = f"Position {final.core}" if final.core else "Slide", around(tissue)
    yield _group(name, final, state, whole)
    for core in final.cores:
        cells = tissue & ((final.maps or maps).cores == core.number)
        region = around(cells) if cells.any() else whole
        yield _group(core.name.capitalize(), core, state, region)
    for number, nodule in enumerate(final.nodules, 1):
        yield _group(f"Nodule {number}", nodule, state, _region(shapely.box(*nodule.bounds).exterior.coords, source))
    if row.confirmed:
        superseded = _own("superseded", "The model's result, before review")
        yield _group(f"{name}, before review", row.result, superseded, whole)


def _region(ring: Sequence[Point], source: Dataset) -> sr.ImageRegion3D:
    """From level-0 pixels to mm on the glass."""
    to_glass = highdicom.spatial.ImageToReferenceTransformer.for_image(source, for_total_pixel_matrix=True)
    return sr.ImageRegion3D("POLYGON", to_glass(np.array(ring)), source.FrameOfReferenceUID)


def _group(name: str, findings: Findings, state: Code, region: sr.ImageRegion3D) -> _Group:
    measurements = [
        sr.Measurement(_own(code, meaning), value, unit)
        for field, (code, meaning, unit) in _MEASURES.items()
        if (value := getattr(findings, field)) is not None
    ]
    if findings.tumour_mm2:
        for kind, percent in findings.percent.items():
            concept = _own(f"share-{kind}", f"Share of tumour that is {TISSUE_CLASSES[kind].title}")
            measurements.append(sr.Measurement(concept, percent, _PERCENT))
    call = findings.call or "not gradable"
    answer = "No cancer found in the tissue examined" if call == "benign" else call.capitalize()
    answers = [(_own("answer", "Answer"), _own(call, answer)), (_own("review", "Review"), state)]
    if findings.grade_group:
        group = _own(f"group-{findings.grade_group}", f"Grade Group {findings.grade_group}")
        answers.append((_own("grade-group", "Grade Group"), group))
        if findings.score:
            answers.append((_own("score", "Gleason score"), _own(findings.score, findings.score)))
    return _Group(
        sr.TrackingIdentifier(highdicom.UID(), name),
        referenced_region=region,
        finding_type=codes.SCT.Tissue,
        measurements=measurements,
        qualitative_evaluations=[sr.QualitativeEvaluation(*pair) for pair in answers],
    )
