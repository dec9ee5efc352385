"""Public data sets, as downloaded, turned into manifests. No image is copied, or even opened."""

import os
import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

from gleason.datasets.entry import Entry
from gleason.datasets.manifest import write_manifest
from gleason.datasets.outlines.schemes import ClassMap, parse_class_map, parse_label
from gleason.datasets.tables.rows import Record, parse_rows, read_table
from gleason.errors import UsageError
from gleason.files import StrPath
from gleason.scoring import parse_score
from gleason.slides import IMAGE_SUFFIXES, check_mpp

_ZURICH_SPLITS = {"ZT111": "train", "ZT199": "train", "ZT204": "train", "ZT76": "validation", "ZT80": "test"}
_GLEASON_2019_RATERS = 6


@dataclass
class Imported:
    entries: list[Entry] = field(default_factory=list)
    missing: dict[str, list[str]] = field(default_factory=lambda: defaultdict(list))
    """Names, by what they lack."""


def import_dataset(
    kind: str, folder: StrPath, manifest: StrPath, *, mpp: float | None = None, class_map: str = ""
) -> Imported:
    """Write a manifest of the data set in `folder`. `mpp` and `class_map` replace the set's usual ones."""
    if kind not in IMPORTERS:
        raise UsageError(f"{kind!r} is not one of {', '.join(IMPORTERS)}")
    if not Path(folder).is_dir():
        raise UsageError(f"there is no folder {folder}")
    check_mpp(mpp)
    try:
        remapped: ClassMap = parse_class_map(class_map)
    except ValueError as error:
        raise UsageError(str(error)) from error
    imported = IMPORTERS[kind](Path(folder).absolute())
    if not imported.entries:
        lacking = "".join(f"; {len(names)} {what}" for what, names in imported.missing.items())
        raise UsageError(f"{folder} holds no usable image of a {kind} data set{lacking}")
    imported.entries = [replace(entry, mpp=mpp or entry.mpp, class_map=remapped) for entry in imported.entries]
    write_manifest(Path(manifest), imported.entries)
    return imported


def _images(folder: Path) -> dict[str, Path]:
    """Every image at any depth, by its stem: archives are often unpacked into a folder of their own name."""
    return {path.stem: path for path in _walk(folder)}


def _walk(folder: Path) -> list[Path]:
    return sorted(
        Path(parent, name)
        for parent, _, names in os.walk(folder)
        for name in names
        if not name.startswith(".") and Path(name).suffix.lower() in IMAGE_SUFFIXES
    )


def _panda(folder: Path) -> Imported:
    imported = Imported()
    images, masks = _images(folder / "train_images"), _images(folder / "train_label_masks")

    def parse(record: Record) -> None:
        name, site = record.get("image_id", ""), record.get("data_provider", "").lower()
        if site not in ("radboud", "karolinska"):
            raise ValueError(f"the data_provider {site!r} is neither radboud nor karolinska")
        score, mask = parse_score(record.get("gleason_score", "")), masks.get(f"{name}_mask")
        if name not in images:
            imported.missing["listed without an image"].append(name)
            return
        if mask is None:
            imported.missing["without a mask"].append(name)
        # The set names no patients, so each slide stands for one.
        entry = Entry(images[name], (mask,), f"panda-{site}", score=score, patient=name, site=site)
        imported.entries.append(entry)

    parse_rows(folder / "train.csv", ["image_id", "data_provider", "gleason_score"], parse)
    return imported


def _sicapv2(folder: Path) -> Imported:
    imported = Imported()
    images, masks = _images(folder / "images"), _images(folder / "masks")
    slides = read_table(folder / "wsi_labels.xlsx", ["slide_id", "patient_id"]).values()
    patients = {record.get("slide_id", ""): record.get("patient_id", "") for record in slides}
    first_fold = folder / "partition/Validation/Val1/Test.xlsx"
    validation = (
        {r.get("image_name") for r in read_table(first_fold, ["image_name"]).values()} if first_fold.exists() else set()
    )
    for split in ("train", "test"):
        for record in read_table(folder / f"partition/Test/{split.title()}.xlsx", ["image_name", "nc"]).values():
            stem = Path(record.get("image_name", "")).stem
            if stem not in images:
                imported.missing["listed without an image"].append(stem)
                continue
            # Lossy compression invents classes along every border; the table's label is safer.
            mask = masks[stem] if stem in masks and masks[stem].suffix.lower() not in (".jpg", ".jpeg") else None
            if mask is None:
                imported.missing["without a lossless mask"].append(stem)
            labels = [parse_label(name) for name in ("nc", "g3", "g4", "g5") if record.get(name) == "1"]
            imported.entries.append(
                Entry(
                    images[stem],
                    (mask,),
                    "sicapv2",
                    label=labels[0] if len(labels) == 1 else None,
                    patient=patients.get(stem.split("_")[0], ""),
                    site="sicapv2",
                    mpp=1.0,
                    split="validation" if record["image_name"] in validation else split,
                )
            )
    return imported


def _zurich(folder: Path) -> Imported:
    imported = Imported()
    images: dict[str, Path] = {}
    masks: dict[tuple[str, int], Path] = {}
    # Files are known by their names alone: the download has a folder per archive, and its authors rearrange it.
    for path in _walk(folder):
        if match := re.fullmatch(r"mask([12]?)_(ZT\d+_.+)", path.stem):
            is_second_rater = match[1] == "2" or path.parent.name.endswith("pathologist2")
            masks[match[2], 2 if is_second_rater else 1] = path
        elif re.fullmatch(r"ZT\d+_.+", path.stem):
            images[path.stem] = path
    for stem in sorted({stem for stem, _ in masks} - set(images)):
        imported.missing["masks without an image"].append(stem)
    for stem, image in images.items():
        raters = (masks.get((stem, 1)), masks.get((stem, 2)))
        if not any(raters):
            imported.missing["without a mask, and left out"].append(stem)
            continue
        # The set names no patients, so each core stands for one; its official split is by whole arrays.
        split = _ZURICH_SPLITS.get(stem.split("_")[0], "")
        imported.entries.append(Entry(image, raters, "zurich", patient=stem, site="zurich", mpp=0.23, split=split))
    return imported


def _gleason_2019(folder: Path) -> Imported:
    imported = Imported()
    by_rater = [_images(folder / f"Maps{rater + 1}_T") for rater in range(_GLEASON_2019_RATERS)]
    for stem, image in (_images(folder / "Train_imgs") | _images(folder / "Train Imgs")).items():
        raters = tuple(masks.get(f"{stem}_classimg_nonconvex") for masks in by_rater)
        if not any(raters):
            imported.missing["without a mask, and left out"].append(stem)
            continue
        # The set names no patients, so each core stands for one.
        imported.entries.append(Entry(image, raters, "gleason2019", patient=stem, site="vancouver", mpp=0.25))
    return imported


def _folders(folder: Path) -> Imported:
    """A folder per class, such as `benign`, `G4` or `3+4`. A folder inside one names a patient."""
    imported = Imported()
    for path in _walk(folder):
        *folders, _ = path.relative_to(folder).parts
        if not folders:
            imported.missing["in no class folder, and left out"].append(path.name)
            continue
        try:
            is_score = re.search(r"[345]\s*\+", folders[0])
            label, score = (None, parse_score(folders[0])) if is_score else (parse_label(folders[0]), None)
        except ValueError as error:
            raise UsageError(f"the folder {folder / folders[0]} does not name a class: {error}") from error
        imported.entries.append(Entry(path, label=label, score=score, patient="".join(folders[1:2])))
    return imported


IMPORTERS: dict[str, Callable[[Path], Imported]] = {
    "panda": _panda,
    "sicapv2": _sicapv2,
    "zurich": _zurich,
    "gleason2019": _gleason_2019,
    "folders": _folders,
}
