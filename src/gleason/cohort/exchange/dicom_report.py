"""A slide's grades and measurements as a DICOM measurement report (template TID 1500). Needs the extra `dicom`."""

from collections.abc import Iterator, Sequence

import highdicom
from highdicom import sr
from pydicom import Dataset
from pydicom.sr.codedict import codes
from pydicom.sr.coding import Code

from gleason.cohort.exchange.dicom_segmentation import new_series
from gleason.grading.corrections import as_reviewed
from gleason.results import Row
from gleason.results.corrections import TISSUE_CLASSES
from gleason.results.findings import Findings
from gleason.version import __version__

_OWN_SCHEME = "99GLEASON"  # DICOM leaves names that start with 99 for private schemes
_MM, _MM2, _PERCENT = Code("mm", "UCUM", "mm"), Code("mm2", "UCUM", "mm2"), Code("%", "UCUM", "%")
_MEASURES = {
    "tissue_mm2": ("tissue-area", "Area of tissue examined", _MM2),
    "total_unexamined_mm2": ("unexamined-area", "Area of tissue not examined", _MM2),
    "tumour_mm2": ("tumour-area", "Area of tumour", _MM2),
    "length_mm": ("core-length", "Length of core", _MM),
    "tumour_length_mm": ("tumour-length", "Length of tumour, foci summed", _MM),
    "tumour_span_mm": ("tumour-span", "Length of tumour, end to end", _MM),
}


def measurement_report(
    rows: Sequence[Row], segments: highdicom.seg.Segmentation, levels: Sequence[Dataset]
) -> sr.Comprehensive3DSR:
    """A group of measurements for each result, core and nodule, and one that points to each segment."""
    source_uid = segments.SourceImageSequence[0].ReferencedSOPInstanceUID
    source = next(level for level in levels if level.SOPInstanceUID == source_uid)
    device = sr.DeviceObserverIdentifyingAttributes(highdicom.UID(), name=f"gleason {__version__}")
    groups = [group for row in rows for group in _result_groups(row)]
    content = sr.MeasurementReport(
        sr.ObservationContext(observer_device_context=sr.ObserverContext(codes.DCM.Device, device)),
        _own("grading", "Gleason grading, for research only"),
        [*groups, *_segment_groups(segments, source)],
    )
    return sr.Comprehensive3DSR(
        [source, segments],
        content,
        is_complete=True,
        series_description="Gleason grading, for research",
        **new_series(902),
    )


def _own(value: str, meaning: str) -> Code:
    return Code(value, _OWN_SCHEME, meaning)


def _result_groups(row: Row) -> Iterator[sr.MeasurementsAndQualitativeEvaluations]:
    final = as_reviewed(row.result, row.confirmed)
    if row.confirmed:
        state = _own("confirmed", "Confirmed by a reviewer")
    elif final.needs_review:
        state = _own("needs-review", "The model's result, which needs review")
    else:
        state = _own("unreviewed", "The model's result, not reviewed")
    name = f"Position {final.core}" if final.core else "Slide"
    yield _group(name, final, state)
    for core in final.cores:
        yield _group(f"Core {core.number}" if core.number else "Fragments", core, state)
    for number, nodule in enumerate(final.nodules, 1):
        yield _group(f"Nodule {number}", nodule, state)
    if row.confirmed:
        yield _group(f"{name}, before review", row.result, _own("superseded", "The model's result, before review"))


def _group(name: str, findings: Findings, state: Code) -> sr.MeasurementsAndQualitativeEvaluations:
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
    return sr.MeasurementsAndQualitativeEvaluations(
        sr.TrackingIdentifier(highdicom.UID(), name),
        measurements=measurements,
        qualitative_evaluations=[sr.QualitativeEvaluation(*pair) for pair in answers],
    )


def _segment_groups(
    segments: highdicom.seg.Segmentation, source: Dataset
) -> Iterator[sr.VolumetricROIMeasurementsAndQualitativeEvaluations]:
    for segment in map(segments.get_segment_description, segments.segment_numbers):
        reference = sr.ReferencedSegment(
            segments.SOPClassUID,
            segments.SOPInstanceUID,
            segment.segment_number,
            source_images=[sr.SourceImageForSegmentation.from_source_image(source)],
        )
        yield sr.VolumetricROIMeasurementsAndQualitativeEvaluations(
            sr.TrackingIdentifier(segment.tracking_uid, segment.tracking_id),
            referenced_segment=reference,
            finding_type=segment.segmented_property_type,
        )
