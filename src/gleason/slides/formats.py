"""The file formats of slides. To add one, write a `Source` in `readers/`, and give it a row in `FORMATS`."""

import re
from dataclasses import dataclass
from pathlib import Path, PurePath


def suffixes(names: str) -> set[str]:
    return {f".{name}" for name in names.split()}


@dataclass(frozen=True)
class Format:
    name: str
    reader: str
    """The module in `readers/`, and what in it makes a `Source` of a path. Imported on demand, as most load slowly."""
    extensions: str
    signature: bytes | None = None
    """A pattern for the file's first bytes, since copies often lose their suffix. Without one, the suffix decides."""


OME_ZARR = Format("OME-Zarr", "ome_zarr:ZarrSource", "")
DICOM = Format("DICOM file", "dicom:DicomSource", "dcm", rb".{128}DICM")
FORMATS = (
    Format("slide", "vendor:VendorSource", "avs bif mrxs ndpi scn svslide vms vmu"),
    DICOM,  # before TIFF, since a file may be both
    Format("TIFF", "tiff:open_tiff", "btf qptiff svs tf2 tf8 tif tiff", rb"II[*+]\0|MM\0[*+]"),
    Format("CZI", "vendor:open_czi", "czi", rb"ZISRAWFILE"),
    Format("image", "plain:PlainSource", "bmp jpeg jpg png webp", rb"\xff\xd8\xff|\x89PNG|.{8}WEBP|BM.{,15}\0"),
)
"""A file goes to the first that fits. OME-Zarr is a folder, and is known by its headers."""

IMAGE_SUFFIXES = {suffix for each in FORMATS for suffix in suffixes(each.extensions)}
# A .vsi is a TIFF, but of the overview alone.
UNSUPPORTED_SUFFIXES = suffixes(
    "avif dmetrix dzi ets gif heic i2syntax ibl ims iris isyntax j2k jp2 jpx jxl jxr kfb lif mds mdsx nd2 oib oir "
    "sdpc svsx szi tmap tron vsi zvi zyp"
)
ARCHIVE_SUFFIXES = suffixes("7z bz2 gz ozx rar tar tgz xz zip zst")
_NAME_SUFFIXES = IMAGE_SUFFIXES | UNSUPPORTED_SUFFIXES | suffixes("h5 ome zarr")
ZARR_HEADERS = ("zarr.json", ".zattrs", ".zgroup", ".zarray")
MIRAX_HEADER = "Slidedat.ini"


def format_of(path: Path) -> Format | None:
    """The format of a file or folder, if we have a reader for it."""
    suffix = path.suffix.lower()
    if path.is_dir():
        return OME_ZARR if suffix == ".zarr" or any((path / name).is_file() for name in ZARR_HEADERS) else None
    start = first_bytes(path)
    if not start or suffix in UNSUPPORTED_SUFFIXES | ARCHIVE_SUFFIXES:
        return None
    for each in FORMATS:
        if re.match(each.signature, start, re.DOTALL) if each.signature else suffix in suffixes(each.extensions):
            return each
    return None


def names_of(path: PurePath) -> list[str]:
    """What a slide may be called, fullest first: a.ome.tif, a.ome and a. Any other dot is part of its name."""
    names = [path.name]
    while (suffix := PurePath(names[-1]).suffix).lower() in _NAME_SUFFIXES:
        names.append(names[-1].removesuffix(suffix))
    return names


def stem_of(path: PurePath) -> str:
    """A slide's name without its last suffix, if that is one of a slide."""
    return names_of(path)[:2][-1]


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(4096)


def why_unreadable(path: Path) -> str:
    """The cause and the remedy, for a path that no reader takes."""
    suffix = path.suffix.lower()
    if (path / MIRAX_HEADER).is_file():
        return f"it is the data folder of a MIRAX slide, which is opened by the file {path.name}.mrxs beside it"
    if path.is_dir():
        return "it is a folder that is not one slide; name a slide in it"
    if not path.stat().st_size:
        return "the file is empty"
    if suffix in ARCHIVE_SUFFIXES:
        return "it is an archive, which may hold slides; unpack it, and move the archive elsewhere"
    if suffix in UNSUPPORTED_SUFFIXES:
        return f"{suffix} files are not supported; export it as a tiled TIFF or OME-TIFF"
    return "the file is not a slide or an image of a known format; if it is a slide, export it as a tiled TIFF"
