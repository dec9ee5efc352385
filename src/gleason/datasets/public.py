"""Public data sets, as downloaded, turned into manifests. No image is copied, or even opened.

In a set that names no patients, each slide or core stands for one.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from gleason.datasets.entry import Entry
from gleason.datasets.manifest import write_manifest
from gleason.datasets.outlines.schemes import parse_class_map, parse_label
from gleason.datasets.tables.rows import Table, TableRow, parse_answer, parse_rows
from gleason.errors import UsageError
from gleason.files import StrPath
from gleason.scoring import Score, parse_score
from gleason.slides import check_mpp
from gleason.slides.formats import IMAGE_SUFFIXES

_ZURICH_SPLITS = {"ZT111": "train", "ZT199": "train", "ZT204": "train", "ZT76": "validation", "ZT80": "test"}
_GLEASON_2019_RATERS = 6


Missing = dict[str, list[str]]
"""Names, by what they lack."""


@dataclass(frozen=True)
class ImportedDataset:
    entries: list[Entry]
    missing: Missing


def import_dataset(
    kind: str, folder: StrPath, manifest: StrPath, *, mpp: float | None = None, class_map: str = ""
) -> ImportedDataset:
    """Write a manifest of the data set in `folder`. `mpp` and `class_map` replace the set's usual ones."""
    if kind not in IMPORTERS:
        raise UsageError(f"{kind!r} is not one of {', '.join(IMPORTERS)}")
    if not Path(folder).is_dir():
        raise UsageError(f"there is no folder {folder}")
    check_mpp(mpp)
    try:
        remapped = parse_class_map(class_map)
    except ValueError as error:
        raise UsageError(str(error)) from error
    missing: Missing = defaultdict(list)
    found = IMPORTERS[kind](Path(folder).absolute(), missing)
    entries = [replace(entry, mpp=mpp or entry.mpp, class_map=remapped) for entry in found]
    if not entries:
        lacking = "".join(f"; {len(names)} {what}" for what, names in missing.items())
        raise UsageError(f"{folder} holds no usable image of a {kind} data set{lacking}")
    write_manifest(Path(manifest), entries)
    return ImportedDataset(entries, missing)


def _images(folder: Path) -> dict[str, Path]:
    """Every image at any depth, by its stem: archives are often unpacked into a folder of their own name."""
    return {path.stem: path for path in _walk(folder)}


def _walk(folder: Path) -> list[Path]:
    named = (path for path in folder.rglob("[!.]*") if path.suffix.lower() in IMAGE_SUFFIXES)
    return sorted(path for path in named if not path.is_dir())


def _panda(folder: Path, missing: Missing) -> Iterator[Entry]:
    images, masks = _images(folder / "train_images"), _images(folder / "train_label_masks")

    def parse(record: TableRow) -> tuple[str, str, Score]:
        site = record.get("data_provider", "").lower()
        if site not in ("radboud", "karolinska"):
            raise ValueError(f"the data_provider {site!r} is neither radboud nor karolinska")
        return record.get("image_id", ""), site, parse_score(record.get("gleason_score", ""))

    for name, site, score in parse_rows(folder / "train.csv", ["image_id", "data_provider", "gleason_score"], parse):
        if name not in images:
            missing["listed without an image"].append(name)
            continue
        if (mask := masks.get(f"{name}_mask")) is None:
            missing["without a mask"].append(name)
        yield Entry(images[name], (mask,), f"panda-{site}", score=score, patient=name, site=site)


def _sicapv2(folder: Path, missing: Missing) -> Iterator[Entry]:
    images, masks = _images(folder / "images"), _images(folder / "masks")
    slides = Table(folder / "wsi_labels.xlsx", ["slide_id", "patient_id"]).rows().values()
    patients = {record.get("slide_id", ""): record.get("patient_id", "") for record in slides}
    first_fold = folder / "partition/Validation/Val1/Test.xlsx"
    held_out = Table(first_fold, ["image_name"]).rows() if first_fold.exists() else {}
    validation = {record.get("image_name") for record in held_out.values()}
    for split in ("train", "test"):
        for record in Table(folder / f"partition/Test/{split.title()}.xlsx", ["image_name", "nc"]).rows().values():
            stem = Path(record.get("image_name", "")).stem
            if stem not in images:
                missing["listed without an image"].append(stem)
                continue
            # Lossy compression invents classes along every border; the table's label is safer.
            mask = masks[stem] if stem in masks and masks[stem].suffix.lower() not in (".jpg", ".jpeg") else None
            if mask is None:
                missing["without a lossless mask"].append(stem)
            labels = [parse_label(name) for name in ("nc", "g3", "g4", "g5") if record.get(name) == "1"]
            yield Entry(
                images[stem],
                (mask,),
                "sicapv2",
                label=labels[0] if len(labels) == 1 else None,
                cribriform=parse_answer(record, "g4c") if labels == [4] else None,
                patient=patients.get(stem.split("_")[0], ""),
                site="sicapv2",
                mpp=1.0,
                split="validation" if record["image_name"] in validation else split,
            )


def _zurich(folder: Path, missing: Missing) -> Iterator[Entry]:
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
        missing["masks without an image"].append(stem)
    for stem, image in images.items():
        raters = (masks.get((stem, 1)), masks.get((stem, 2)))
        if not any(raters):
            missing["without a mask, and left out"].append(stem)
            continue
        split = _ZURICH_SPLITS.get(stem.split("_")[0], "")  # the official split is by whole arrays
        yield Entry(image, raters, "zurich", patient=stem, site="zurich", mpp=0.23, split=split, specimen="tma-core")


def _gleason_2019(folder: Path, missing: Missing) -> Iterator[Entry]:
    by_rater = [_images(folder / f"Maps{rater + 1}_T") for rater in range(_GLEASON_2019_RATERS)]
    for stem, image in (_images(folder / "Train_imgs") | _images(folder / "Train Imgs")).items():
        raters = tuple(masks.get(f"{stem}_classimg_nonconvex") for masks in by_rater)
        if not any(raters):
            missing["without a mask, and left out"].append(stem)
            continue
        yield Entry(image, raters, "gleason2019", patient=stem, site="vancouver", mpp=0.25, specimen="tma-core")


def _folders(folder: Path, missing: Missing) -> Iterator[Entry]:
    """A folder per class, such as `benign`, `G4` or `3+4`. A folder inside one names a patient."""
    for path in _walk(folder):
        *folders, _ = path.relative_to(folder).parts
        if not folders:
            missing["in no class folder, and left out"].append(path.name)
            continue
        try:
            is_score = re.search(r"[345]\s*\+", folders[0])
            label, score = (None, parse_score(folders[0])) if is_score else (parse_label(folders[0]), None)
        except ValueError as error:
            raise UsageError(f"the folder {folder / folders[0]} does not name a class: {error}") from error
        yield Entry(path, label=label, score=score, patient="".join(folders[1:2]))


IMPORTERS: dict[str, Callable[[Path, Missing], Iterator[Entry]]] = {
    "panda": _panda,
    "sicapv2": _sicapv2,
    "zurich": _zurich,
    "gleason2019": _gleason_2019,
    "folders": _folders,
}
