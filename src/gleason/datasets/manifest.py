"""Manifests: tables with a row per image, and whatever is known about it."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path
from typing import TypeVar

from gleason.datasets.schemes import MASK_SCHEMES, ClassMap, class_name, format_class_map, parse_class_map, parse_label
from gleason.datasets.tables import Record, parse_number, read_table, table_text
from gleason.errors import TableError, UsageError
from gleason.files import StrPath, write_unless_edited
from gleason.scoring import Score, parse_score
from gleason.slides import check_mpp

T = TypeVar("T")

SPLITS = ("train", "validation", "test")
_FAULTS_SHOWN = 50


@dataclass(frozen=True)
class Entry:
    """One row of a manifest."""

    image: Path
    masks: tuple[Path | None, ...] = ()
    """One per rater, in order; None where a rater did not see this image."""
    mask_scheme: str = "gleason"
    class_map: ClassMap = ()
    label: int | None = None
    """The mask value of the whole image."""
    score: Score | None = None
    patient: str = ""
    case: str = ""
    part: str = ""
    site: str = ""
    mpp: float | None = None
    split: str = ""
    tma_map: Path | None = None

    @property
    def has_mask(self) -> bool:
        return any(self.masks)

    @property
    def has_pixel_truth(self) -> bool:
        """Whether each pixel's class is known. A benign score says as much as a mask."""
        return self.has_mask or self.label is not None or (self.score is not None and not self.score.primary)

    @property
    def source(self) -> str:
        """Who or what this image shares with no other source. Without a patient, that is its whole site."""
        return f"patient {self.patient}" if self.patient else f"site {self.site}"


def parse_rows(path: Path, required: Sequence[str], parse: Callable[[Record], T]) -> list[T]:
    """Parse every row of a table, and report all the bad ones at once."""
    parsed, faults = [], []
    for number, record in read_table(path, required).items():
        try:
            parsed.append(parse(record))
        except (ValueError, UsageError) as error:
            faults.append(f"  row {number}: {error}")
    if faults:
        more = [f"  and {len(faults) - _FAULTS_SHOWN} more"] if len(faults) > _FAULTS_SHOWN else []
        raise TableError("\n".join([f"{path} has rows that cannot be used:", *faults[:_FAULTS_SHOWN], *more]))
    if not parsed:
        raise TableError(f"{path} has no rows under its header")
    return parsed


def read_manifest(path: StrPath, *, must_exist: bool = True) -> list[Entry]:
    """Read a manifest. With `must_exist`, a missing image or mask makes its row a bad one."""
    table = Path(path)

    def parse(record: Record) -> Entry:
        entry = _entry(record, table.parent)
        for file in (entry.image, *entry.masks):
            if must_exist and file and not os.path.isfile(file):  # noqa: PTH113 - never raises, unlike Path's
                raise ValueError(f"there is no file {file}")
        return entry

    return parse_rows(table, ["image"], parse)


def read_manifests(paths: Iterable[StrPath]) -> list[Entry]:
    return [entry for path in paths for entry in read_manifest(path)]


def locate(cell: str, folder: Path) -> Path:
    """The file that a table's cell names, which may have been written on Windows."""
    return folder / cell.replace("\\", "/")


def _entry(record: Record, folder: Path) -> Entry:
    if "image" not in record:
        raise ValueError("the image is empty")
    raters = {int(match[1] or 1): name for name in record if (match := re.fullmatch(r"mask(?:_?(\d\d?))?", name))}
    mpp = parse_number(record["mpp"]) if "mpp" in record else None
    check_mpp(mpp)
    return Entry(
        image=locate(record["image"], folder),
        masks=tuple(
            locate(record[raters[rater]], folder) if rater in raters else None
            for rater in range(min([1, *raters]), max(raters, default=0) + 1)
        ),
        mask_scheme=_one_of(record, "mask_scheme", list(MASK_SCHEMES)) or "gleason",
        class_map=parse_class_map(record.get("class_map", "")),
        label=parse_label(record["label"]) if "label" in record else None,
        score=parse_score(record["score"]) if "score" in record else None,
        patient=record.get("patient", ""),
        case=record.get("case", record.get("patient", "")),
        part=record.get("part", ""),
        site=record.get("site", ""),
        mpp=mpp,
        split=_one_of(record, "split", SPLITS),
        tma_map=locate(record["tma_map"], folder) if "tma_map" in record else None,
    )


def _one_of(record: Record, column: str, choices: Sequence[str]) -> str:
    value = record.get(column, "").lower()
    if value and value not in choices:
        raise ValueError(f"the {column} {value!r} is not one of {', '.join(choices)}")
    return value


def write_manifest(path: Path, entries: Sequence[Entry]) -> None:
    """Write the columns that any entry fills. Files below the manifest's folder get relative paths."""
    if path.suffix.lower() != ".csv":
        raise UsageError(f"a manifest is written as CSV, so {path} must end in .csv")
    folder = path.absolute().parent
    raters = max((len(entry.masks) for entry in entries), default=0)
    mask_columns = ["mask"] if raters == 1 else [f"mask_{rater + 1}" for rater in range(raters)]
    rows = [
        {
            "image": as_listed(entry.image.absolute(), folder),
            **{
                name: mask and as_listed(mask.absolute(), folder)
                for name, mask in zip_longest(mask_columns, entry.masks)
            },
            "mask_scheme": entry.mask_scheme if entry.has_mask else "",
            "class_map": format_class_map(entry.class_map),
            "label": class_name(entry.label) if entry.label else "",
            "score": str(entry.score or ""),
            **{name: getattr(entry, name) for name in ("patient", "case", "part", "site", "mpp", "split")},
        }
        for entry in entries
    ]
    filled = dict.fromkeys(name for name in rows[0] if any(row[name] for row in rows))
    write_unless_edited(path, table_text({name: row[name] for name in filled} for row in rows))


def as_listed(file: Path, folder: Path) -> str:
    """The reverse of `locate`."""
    return (file.relative_to(folder) if file.is_relative_to(folder) else file).as_posix()
