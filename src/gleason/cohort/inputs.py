"""From what the user named to a list of slides, each listed once."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from gleason.datasets import Entry, read_manifest
from gleason.datasets.tables import TABLE_SUFFIXES
from gleason.errors import UsageError
from gleason.files import StrPath
from gleason.results.storage import MAP_FILES, REPORT
from gleason.slides import IMAGE_SUFFIXES
from gleason.slides.formats import UNSUPPORTED_SUFFIXES


@dataclass(frozen=True)
class Input:
    entry: Entry
    files: tuple[Path, ...]
    """Every file of the slide, by its real path. The first one stands for it."""


def find_inputs(paths: Iterable[StrPath], out: Path) -> list[Input]:
    """Files as they are, folders searched through, and manifests read."""
    series_in = cache(_dicom_series)
    inputs: dict[Path, Input] = {}
    for path in map(Path, paths):
        for entry in _entries(path, out):
            image = Path(os.path.realpath(entry.image))
            files: tuple[Path, ...] = (image,)
            if image.suffix.lower() == ".dcm":
                files = series_in(image.parent).get(image, files)
            elif image.suffix.lower() == ".mrxs":
                files = (image, *sorted(image.with_suffix("").glob("*")))
            known = inputs.setdefault(files[0], Input(entry, files)).entry
            for column in ("patient", "case", "part", "mpp"):
                if len(stated := {getattr(each, column) for each in (known, entry)} - {"", None}) > 1:
                    values = " and ".join(sorted(map(str, stated)))
                    raise UsageError(f"{entry.image} is listed twice, with the {column} {values}")
            if known == Entry(known.image):  # a manifest's row says more than a bare file
                inputs[files[0]] = Input(entry if entry != Entry(entry.image) else known, files)
    return list(inputs.values())


def _entries(path: Path, out: Path) -> list[Entry]:
    if path.is_dir():
        if not (entries := [Entry(image) for image in _search(path, out.resolve())]):
            raise UsageError(f"there is no slide or image in {path}")
        return entries
    if not path.exists():
        raise UsageError(f"there is no file or folder {path}")
    return read_manifest(path, must_exist=False) if path.suffix.lower() in TABLE_SUFFIXES else [Entry(path)]


def _search(top: Path, out: Path) -> Iterator[Path]:
    def refuse(error: OSError) -> None:
        raise UsageError(f"the folder {error.filename} cannot be searched: {error.strerror}")

    seen = {out} - {top.resolve()}
    for name, folders, files in os.walk(top, onerror=refuse, followlinks=True):
        folder = Path(name)
        if (real := folder.resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(each for each in folders if not each.startswith((".", "__MACOSX")))
        ours = MAP_FILES if REPORT in files else ()
        # A Hamamatsu VMS slide keeps its pixels in JPEGs that start with its name.
        owners = tuple(Path(each).stem for each in files if each.lower().endswith((".vms", ".vmu")))
        for file in sorted(files):
            suffix = Path(file).suffix.lower()
            belongs_elsewhere = file in ours or (suffix == ".jpg" and file.startswith(owners))
            if suffix in IMAGE_SUFFIXES | UNSUPPORTED_SUFFIXES and not file.startswith(".") and not belongs_elsewhere:
                yield folder / file


def _dicom_series(folder: Path) -> dict[Path, tuple[Path, ...]]:
    """For each DICOM file in a folder, all the files of its series."""
    import pydicom  # slow to load, and few runs need it

    series: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*.[dD][cC][mM]")):
        try:
            name = pydicom.dcmread(path, stop_before_pixels=True, specific_tags=["SeriesInstanceUID"]).SeriesInstanceUID
        except Exception:  # whatever is wrong with it, grading it alone will say
            name = str(path)
        series.setdefault(name, []).append(path)
    return {path: tuple(files) for files in series.values() for path in files}
