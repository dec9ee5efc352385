"""Each slide's outlines as GeoJSON for QuPath, with a manifest by which `gleason review` takes them back."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from pydantic import TypeAdapter, ValidationError

from gleason.cohort.exchange.files import Exported, exporting_into, file_stems, rows_with_maps, slide_or_last_path
from gleason.cohort.store import Cohort
from gleason.datasets.tables.rows import table_text
from gleason.files import as_bytes, checksum
from gleason.geometry import Array, cells_to_mm2
from gleason.grading.corrections import as_reviewed
from gleason.grading.imported_maps import outlines_as_values
from gleason.labels import BENIGN, UNLABELLED
from gleason.report.exports import Feature, doubt_features, feature, feature_collection, focus_features
from gleason.results import Corrections, Row
from gleason.results.corrections import TISSUE_CLASSES
from gleason.results.outlines import outline
from gleason.results.row import rows_by_slide

MANIFEST = "manifest.csv"
_EXPORTED_MAPS = "qupath-maps.json"
"""Lists a checksum of each result's outlines, by which `gleason review` knows those that nobody changed."""
_CHECKSUMS = TypeAdapter(list[str])
_OTHER_CLASSES = {
    BENIGN: (TISSUE_CLASSES["benign"].title, TISSUE_CLASSES["benign"].colour),
    UNLABELLED: ("Ignore*", (180, 180, 180)),  # QuPath's own class for what counts in no measurement
}


def export_qupath(cohort: Cohort, target: Path) -> Exported:
    exported, slides = Exported(), rows_by_slide(cohort.rows)
    stems, lines, checksums = file_stems(slides), [], set()
    with exporting_into(target, "qupath") as staging:
        for folder, rows in slides.items():
            with exported.leaving_out(rows[0].result.file_name):
                image = slide_or_last_path(cohort, rows[0].folder)
                mapped = rows_with_maps(cohort, rows, exported)
                if not mapped:
                    continue
                name, record = f"{stems[folder]}.geojson", cohort.record(folder)
                features: list[Feature] = []
                for row in mapped:
                    values = outlines_as_values(row.basis or row.result, row.confirmed or Corrections())
                    features += _features(row, values)
                    checksums.add(map_checksum(folder, row.result.core, values, is_reviewed=bool(row.confirmed)))
                (staging / name).write_bytes(feature_collection(features))
                exported.add(mapped, target / name)
                line = {"image": image.as_posix(), "mask": name, "reviewed": all(row.confirmed for row in mapped)}
                ids = {kind: given or "NA" for kind, given in record.ids_at(None).items()}
                lines.append(line | ids | {"mpp": record.mpp})
        if not lines:
            raise exported.nothing(f"{cohort.out} has no outlines to export")
        (staging / MANIFEST).write_bytes(as_bytes(table_text(lines)))
        (staging / _EXPORTED_MAPS).write_bytes(_CHECKSUMS.dump_json(sorted(checksums)))
    return exported


def map_checksum(slide_folder: str, core: str, values: Array, *, is_reviewed: bool) -> str:
    """Stands for one result's outlines, given in the terms of `outlines_as_values`."""
    return checksum(f"{slide_folder}/{core}{' reviewed' if is_reviewed else ''}".encode() + values.tobytes())


def exported_checksums(folder: Path) -> set[str]:
    """The `map_checksum` of each result that was exported into `folder`."""
    for path in folder.glob(f"*{_EXPORTED_MAPS}"):  # that of an earlier release is hidden
        with suppress(ValidationError):
            return set(_CHECKSUMS.validate_json(path.read_bytes()))
    return set()


def _features(row: Row, values: Array) -> Iterable[Feature]:
    """The foci, the suspicious places, and the tissue that a review excludes or endorses as benign."""
    result = row.basis or row.result
    assert result.slide and result.maps
    prefix = f"{result.core} " if result.core else ""
    final = as_reviewed(row)
    yield from focus_features(final, result.slide, prefix if row.confirmed else f"{prefix}Unreviewed ")
    if any(each.suspicious for each in (final, *final.cores)):
        yield from doubt_features(result, result.slide, prefix)
    for value, (title, colour) in _OTHER_CLASSES.items():
        cells = values == value
        if cells.any():
            area = {"Area mm^2": cells_to_mm2(cells.sum())}
            yield feature(outline(cells, result.maps.box), result.slide, prefix + title, title, colour, area)
