"""Finding the slides in a folder, and the files that make up each one."""

import codecs
import os
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, lru_cache
from pathlib import Path

from gleason.errors import UsageError
from gleason.files import StrPath, file_marks
from gleason.slides import formats

Files = tuple[Path, ...]

# Binary files that lie beside slides and never hold one.
_OTHER_SUFFIXES = formats.suffixes(
    "doc docm docx key mov mp4 msg numbers odp ods odt pages pdf ppt pptx rtf xls xlsb xlsm xlsx "  # documents
    "accdb arrow csv db dta feather json mdb parquet rda rdata rds sas7bdat sav sqlite sqlite3 tsv txt "  # tables
    "geojson qpdata roi xml "  # annotations
    "h5 h5ad hdf5 joblib mat npy npz pickle pkl tfrecord tfrecords "  # features
    "ckpt keras onnx pb pt pth safetensors "  # models
    "dll dylib exe ico jar lnk pyc so ttf whl woff woff2"  # programs
)
_OTHER_NAMES = ("events.out.tfevents", "pytorch_model")
# After another suffix, as in cells.geojson.gz, data.qpdata.bkp or features.sqlite-wal.
_COPY_ENDING = re.compile(r"(\.(backup|bak|bkp|bz2|gz|xz|zip|zst)|-(journal|shm|wal))$")
# The class in a DICOM file's first group, if it is a directory, a presentation state, a parametric map,
# a segmentation, a report, an annotation or a document.
_DICOM_WITHOUT_A_SCAN = re.compile(
    rb"\x02\0\x02\0UI..1\.2\.840\.10008\.(1\.3\.10|5\.1\.4\.1\.1\.(11|30|66|88|91|104))(?!\d)", re.DOTALL
)
# What macOS and Windows add to a folder that is opened or copied. The slide in it stays the same.
LEFT_BY_BROWSING = re.compile(r"\.DS_Store|\._.*|Thumbs\.db|desktop\.ini")
_SMALLEST_SLIDE_BYTES = 20_000
_SERIES_UID_TAG = 0x0020000E


def find_slides(folder: Path, skip: Path | None = None) -> Iterator[Path]:
    """Everything in or under `folder` that may be a slide, readable or not. Hidden names and `skip` are passed over."""
    seen = {skip.resolve()} - {folder.resolve()} if skip else set()
    return _search(folder, seen)


def slide_files(path: StrPath) -> Files:
    """Every file of the slide at `path`, by its real path, in an order that does not depend on which was named."""
    return files_by_slide([Path(path)])[Path(path)]


def files_by_slide(paths: Iterable[Path]) -> dict[Path, Files]:
    """The `slide_files` of each path. Each folder's DICOM headers are read only once."""
    series_in = cache(_dicom_series)
    return {path: _files_of(Path(os.path.realpath(path)), series_in) for path in paths}


def slide_path(files: Files) -> Path:
    """The path that stands for a slide, and opens it: its first file, or its folder if it is an OME-Zarr."""
    return files[0].parent if files[0].name in formats.ZARR_HEADERS else files[0]


def _search(folder: Path, seen: set[Path]) -> Iterator[Path]:
    if folder.resolve() in seen:  # links may lead in a circle
        return
    seen.add(folder.resolve())
    try:
        if formats.format_of(folder) or (folder / formats.MIRAX_HEADER).is_file():
            yield folder
            return
        paths = sorted(path for path in folder.iterdir() if not path.name.startswith((".", "__MACOSX")))
        subfolders = {path for path in paths if path.is_dir()}
    except OSError as error:
        raise UsageError(f"the folder {folder} cannot be searched: {error.strerror}") from error
    companions = {companion for path in paths for companion in _companions(path)}
    not_files = subfolders | companions
    yield from (path for path in paths if path not in not_files and _may_be_slide(path))
    for subfolder in sorted(subfolders - companions):
        yield from _search(subfolder, seen)


def _may_be_slide(file: Path) -> bool:
    """Whether to grade a file. One that may hold a slide but has no reader must fail, and not be passed over."""
    suffix = file.suffix.lower()
    try:
        if file.exists() and not file.is_file():  # reading a pipe would never end
            return False
        start, has_reader = formats.first_bytes(file), formats.format_of(file) is not None
    except OSError:  # opening it as a slide will give the cause
        return suffix in {"", ".zarr", *formats.IMAGE_SUFFIXES}
    if has_reader or suffix in formats.IMAGE_SUFFIXES:
        is_qupath_thumbnail = file.name == "thumbnail.jpg" and any(file.parent.glob("../../*.qpproj"))
        return not is_qupath_thumbnail and not _DICOM_WITHOUT_A_SCAN.search(start)
    original = Path(_COPY_ENDING.sub("", file.name.lower()))
    if original.suffix in _OTHER_SUFFIXES or original.name.startswith(_OTHER_NAMES):
        return False
    if suffix in formats.UNSUPPORTED_SUFFIXES | formats.ARCHIVE_SUFFIXES:
        return True
    is_text = b"\0" not in start or start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    return not is_text and file.stat().st_size >= _SMALLEST_SLIDE_BYTES


def _format_of(path: Path) -> formats.Format | None:
    """As `format_of`, but None for whatever is passed over or cannot be opened."""
    try:
        return formats.format_of(path) if path.is_dir() or _may_be_slide(path) else None
    except OSError:
        return None


def _companions(path: Path) -> list[Path]:
    """The files and folders beside `path` that hold its pixels."""
    match path.suffix.lower():
        case ".mrxs":
            return [path.with_suffix("")]
        case ".vsi":
            return [path.with_name(f"_{path.stem}_")]
        case ".vms" | ".vmu" if os.access(path, os.R_OK):  # text, with lines such as ImageFile(1,0)=name.jpg
            values = {line.partition("=")[2].strip() for line in os.fsdecode(path.read_bytes()).splitlines()}
            return sorted(each for each in path.parent.iterdir() if each.name in values and each != path)
    return []


def _files_of(path: Path, series_in: Callable[[Path], dict[Path, Files]]) -> Files:
    found = _format_of(path)
    if found is formats.OME_ZARR:
        headers = [path / name for name in formats.ZARR_HEADERS if (path / name).is_file()]
        return (*headers, *(file for file in _files_under(path) if file not in headers)) if headers else (path,)
    if found is formats.DICOM:
        return series_in(path.parent).get(path, (path,))
    if path.is_dir():  # the folder of one DICOM series stands for it
        series = set(series_in(path).values())
        return series.pop() if len(series) == 1 else (path,)
    return (path, *(file for companion in _companions(path) for file in _files_under(companion)))


def _files_under(path: Path) -> list[Path]:
    files = (each for each in [path, *path.rglob("*")] if each.is_file())
    return sorted(file for file in files if not LEFT_BY_BROWSING.fullmatch(file.name))


def _dicom_series(folder: Path) -> dict[Path, Files]:
    """For each DICOM file in a folder, all the files of its series."""
    series: dict[str, list[Path]] = {}
    for path in sorted(folder.glob("[!.]*")):
        if _format_of(path) is formats.DICOM:
            series.setdefault(_series_uid(path, file_marks(path)), []).append(path)
    return {path: files for files in map(tuple, series.values()) for path in files}


@lru_cache(maxsize=100_000)  # opening any slide of a flat folder looks at every file in it
def _series_uid(path: Path, marks: object) -> str:
    from pydicom.filereader import read_partial  # slow to load, and few runs need it

    try:
        with path.open("rb") as file:
            return str(read_partial(file, stop_when=lambda tag, *_: tag > _SERIES_UID_TAG).SeriesInstanceUID)
    except Exception:  # whatever is wrong with it, grading it alone will say
        return str(path)
