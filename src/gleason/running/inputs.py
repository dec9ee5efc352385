"""From what the user named to a list of slides, each listed once."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path

from gleason.datasets import Entry
from gleason.datasets.ids import ManifestRow, with_settled_ids
from gleason.datasets.manifest import read_rows
from gleason.datasets.tables.sheets import TABLE_SUFFIXES
from gleason.errors import UsageError
from gleason.features.files import feature_files
from gleason.files import StrPath
from gleason.results.folder import MAP_FILES, RESULT
from gleason.slides import files_by_slide, find_slides, slide_path


@dataclass(frozen=True)
class Input:
    entry: Entry
    files: tuple[Path, ...]
    """Every file of the slide, by its real path."""

    @property
    def path(self) -> Path:
        """The one real path that stands for the slide, however it was named."""
        return slide_path(self.files)


def find_inputs(paths: Iterable[StrPath], out: Path) -> list[Input]:
    """One input for each slide: files as they are, folders searched through, and manifests read."""
    entries = with_settled_ids([row for path in paths for row in _rows(Path(path), out)])
    files_of = files_by_slide(entry.image for entry in entries)
    inputs: dict[Path, Input] = {}
    for entry in entries:
        files = files_of[entry.image]
        known = inputs.get(files[0])
        inputs[files[0]] = Input(_merged(known.entry, entry) if known else entry, files)
    return list(inputs.values())


def with_scale(entry: Entry, mpp: float | None) -> Entry:
    """`entry` at the scale that is in force: a manifest's comes before the option `mpp`, and that before the file's."""
    return replace(entry, mpp=entry.mpp or mpp)


def _rows(path: Path, out: Path) -> list[ManifestRow]:
    if path.is_dir():
        slides = [slide for slide in find_slides(path, skip=out) if not _is_our_output(slide)]
        slides = slides or feature_files(path)
        if not slides:
            raise UsageError(f"there is no slide or image in {path}")
        return [ManifestRow(Entry(slide)) for slide in slides]
    if not path.exists():
        raise UsageError(f"there is no file or folder {path}")
    return read_rows(path, with_truth=False) if path.suffix.lower() in TABLE_SUFFIXES else [ManifestRow(Entry(path))]


def _is_our_output(path: Path) -> bool:
    return path.name in MAP_FILES and path.with_name(RESULT).exists()


def _merged(first: Entry, second: Entry) -> Entry:
    """All that two listings of one slide say of it."""
    if first == Entry(first.image) and second != Entry(second.image):  # a manifest's row also names the file
        return second
    for column in ("patient", "case", "part", "block", "mpp", "specimen"):
        one, other = getattr(first, column), getattr(second, column)
        if one and other and one != other:
            raise UsageError(f"{second.image} is listed twice, with the {column} {one} and {other}")
        first = replace(first, **{column: one or other})
    return replace(first, tma_map=first.tma_map or second.tma_map, carried=first.carried | second.carried)
