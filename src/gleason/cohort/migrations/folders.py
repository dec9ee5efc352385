"""Giving a record to result folders that have none: those of format 1, and any whose `slide.json` was lost.

All that is new is staged, and takes effect by one rename, so a migration that is killed has changed nothing or is
finished by the next command. Results themselves are never rewritten.
"""

import os
import re
import shutil
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

import xxhash

from gleason.cohort.identity import SlideFiles, path_from
from gleason.cohort.migrations.reviews import Format1Review, reviews_of_format_1, saved_in_turn
from gleason.cohort.migrations.slides import look_alike
from gleason.cohort.reviews import review_files, review_path, write_reviews
from gleason.cohort.saving import replace_results, save_record
from gleason.cohort.storage import load_record, read_result, reading
from gleason.datasets.tables.rows import Table
from gleason.errors import GleasonError, UsageError
from gleason.files import Written, checksum, finish_replacing, replacing, stage_removal, unused_name, write_atomically
from gleason.pictures import from_jpeg
from gleason.results import Result
from gleason.results.folder import ARRAY, FAILED, HIDDEN, RECORD, RESULT, SUMMARY
from gleason.results.slide_record import Copy, Position, SlideRecord, with_patients_from
from gleason.slides import slide_files

SummaryRows = dict[str, dict[str, str]]

_POSITIONS = "positions.txt"
_OUR_NAME = re.compile(r"[A-Za-z0-9_-]+-[0-9a-f]{8}")
_IDS = ("patient", "case", "part")


@dataclass
class _Found:
    name: str
    record: SlideRecord
    graded_at: float
    is_listed: bool
    """In `summary.csv`, which lists the one folder that counted of a slide that had several."""

    @property
    def precedence(self) -> tuple[bool, bool, float, str]:
        return self.is_listed, Path(self.record.path).is_file(), self.graded_at, self.name


def holds_results(folder: Path) -> bool:
    return any(os.access(folder / name, os.F_OK) for name in (RECORD, RESULT, _POSITIONS, f"{FAILED}/{RESULT}"))


def upgrade_folder(out: Path, names: Sequence[str], first_order: int) -> list[str]:
    """Of the `names` of folders that have no record, those that hold results, and now have one."""
    with suppress(OSError):
        _list_written_files(out)
    names = [name for name in names if _is_ours(out / name) and not _has_record(out / name)]
    if not names:
        return []
    summary = _read_summary(out)
    places = {name: place for place, name in enumerate(dict.fromkeys(each.partition("/")[0] for each in summary))}
    names.sort(key=lambda name: places.get(name, len(places)))
    found = [
        _Found(name, _record_of(out, name, summary, order), (out / name).stat().st_mtime, name in places)
        for order, name in enumerate(names, first_order)
    ]
    counted_in = _merge_copies(out, found)
    for each in found:
        # Format 1 took a failure off the tables once its slide had been graded elsewhere.
        is_forgotten = bool(summary) and not (each.is_listed or each.record.has_result)
        if is_forgotten and not Path(each.record.path).exists() and not (out / "reviews" / each.name).exists():
            each.record = each.record.model_copy(update={"is_superseded": True})
    try:
        with replacing(out) as staging:
            for each in found:
                save_record(staging / each.name, each.record)
                if each.record.has_result and each.is_listed and f"{each.name}/{FAILED}" not in summary:
                    replace_results(out / each.name, staging / each.name, [FAILED])
            _stage_reviews(out, staging, {each.name: each.record for each in found}, counted_in)
    except OSError as error:
        raise UsageError(
            f"{out} is from an earlier release, and cannot be brought up to date ({error.strerror}); "
            "nothing was lost: copy it to where it can be written to"
        ) from error
    return names


def _list_written_files(out: Path) -> None:
    """Format 2 kept the checksums of each table and page in a file of its own, beside two caches."""
    records = out / HIDDEN / "written"
    if not records.exists():
        return
    for folder in (records, *records.glob("*/")):
        top = out / folder.relative_to(records)
        written = Written(top)
        for record in folder.glob("[!.]*.*"):
            with suppress(FileNotFoundError):
                content = (top / record.name).read_bytes()
                if xxhash.xxh3_128_hexdigest(content).encode() in record.read_bytes():
                    written.add(record.name, content)
    for name in ("rows.jsonl", "lines.json", "grading"):
        (out / HIDDEN / name).unlink(missing_ok=True)
    shutil.rmtree(records)


def _read_summary(out: Path) -> SummaryRows:
    """Its rows by folder. It alone may know the patient of a failed or damaged result."""
    try:
        rows = Table(out / SUMMARY, ["image", "status", "folder"]).rows().values()
    except (GleasonError, OSError):
        return {}
    return {row["folder"]: row for row in rows if "folder" in row}


def _is_ours(folder: Path) -> bool:
    if _OUR_NAME.fullmatch(folder.name):
        return (folder / RESULT).exists() or any(folder.glob(f"[!.]*/{RESULT}"))
    return _result_in(folder) is not None


def _has_record(folder: Path) -> bool:
    """Asked after `_is_ours`, since a worker may have stored the slide since the scan found no record."""
    finish_replacing(folder)
    try:
        load_record(folder)
    except GleasonError as error:
        if isinstance(error.__cause__, OSError) and not isinstance(error.__cause__, FileNotFoundError):
            raise  # it may be sound, and must not be written over
        return False
    return True


def _record_of(out: Path, name: str, summary: SummaryRows, order: int) -> SlideRecord:
    top = out / name
    whole, failure, cores = _result_in(top), _result_in(top / FAILED), _cores_in(top)
    graded = whole or next(iter(cores), None)
    row = summary.get(name) or summary.get(f"{name}/{FAILED}") or {}
    # A failure is later than the result beside it, unless the summary went back to that result.
    latest_first = [whole, failure] if name in summary else [failure, whole]
    stated = [result.model_dump(include=set(_IDS)) for result in latest_first if result] + [row]
    ids = next((each for each in stated if any(each.get(field) for field in _IDS)), {})

    positions = []
    for core in cores:
        patient = core.patient or summary.get(f"{name}/{core.core}", {}).get("patient", "")
        positions.append(Position.of(core).model_copy(update={"patient": patient}))
    known = graded or failure
    path = known.path if known else ""
    sample = known.sample if known else ""
    if path and not graded and not sample:  # format 1 did not sample a file that failed
        sample = SlideFiles(slide_files(path)).sample
    return SlideRecord(
        order=order,
        content=graded.content if graded else "",
        sample=sample,
        image=known.image if known else row.get("image", name),
        path=path,
        path_from_out=path_from(out, Path(path)) if path and Path(path).exists() else "",
        patient=ids.get("patient", ""),
        case=ids.get("case") or ids.get("patient", ""),
        part=ids.get("part") or (graded.part if graded else ""),
        mpp=graded.slide.given_mpp if graded and graded.slide else None,
        has_result=bool(cores) or (top / RESULT).exists(),
        positions=[] if whole else positions,
    )


def _result_in(folder: Path) -> Result | None:
    try:
        return read_result(folder)
    except GleasonError:
        return None


def _cores_in(top: Path) -> list[Result]:
    """A microarray's results. Format 1 listed them, and left the folders of an earlier grid beside them."""
    if (top / _POSITIONS).exists() and not (top / ARRAY).exists():  # which a regrade adds
        names = (top / _POSITIONS).read_text(errors="replace").split()
    else:
        names = sorted(
            (path.parent.name for path in top.glob(f"*/{RESULT}")), key=lambda name: (name[0], len(name), name)
        )
    results = (_result_in(top / name) for name in names)
    return [result for result in results if result and result.core_circle]


def _merge_copies(out: Path, found: Sequence[_Found]) -> dict[str, str]:
    """For each folder, the one that counts for its slide. Format 1 made another when a slide moved or was copied."""
    counting: dict[str, list[_Found]] = defaultdict(list)
    counted_in = {}
    for each in sorted(found, key=lambda each: each.precedence, reverse=True):
        rivals = counting[each.record.sample] if each.record.sample else []
        first = next((rival for rival in rivals if _is_same_slide(out, rival, each)), None)
        if first is None:
            rivals.append(each)
            counted_in[each.name] = each.name
            continue
        inherited = {} if first.record.owner else each.record.model_dump(include=set(_IDS))
        inherited["positions"] = with_patients_from(each.record.positions, first.record.positions)
        inherited["former_paths"] = [*first.record.former_paths, each.record.path]
        # Under the same name, it is more likely from a project that was copied and graded again.
        if each.is_listed and Path(each.record.path).name != Path(first.record.path).name:
            inherited["copies"] = [*first.record.copies, Copy(image=each.record.image, path=each.record.path)]
        first.record = first.record.model_copy(update=inherited)
        each.record = each.record.model_copy(update={"is_superseded": True})
        counted_in[each.name] = first.name
    return counted_in


def _is_same_slide(out: Path, first: _Found, second: _Found) -> bool:
    """Of two with the same sample. They stay apart if they count for two patients or parts, or show other tissue."""
    one, other = first.record, second.record
    has_moved = first.is_listed and not second.is_listed and not Path(other.path).exists()
    if one.owner and other.owner and one.ids_at(None) != other.ids_at(None) and not has_moved:
        return False
    if one.content and other.content:
        return one.content == other.content
    for inner in one.inner_folders:
        with suppress(GleasonError):
            this, that = (read_result(out / each.name / inner, with_maps=True) for each in (first, second))
            if not (this.maps and that.maps and this.slide == that.slide):
                continue
            if not look_alike(from_jpeg(this.maps.overview), from_jpeg(that.maps.overview)):
                return False
    return True


def _stage_reviews(out: Path, staging: Path, records: Mapping[str, SlideRecord], counted_in: Mapping[str, str]) -> None:
    """Format 1 kept reviews by a result's path. Bring each to the slide that it was made on."""
    by_sample = {records[name].sample: name for name in counted_in.values()}
    gathered: dict[Path, dict[datetime, Format1Review]] = defaultdict(dict)
    targets: dict[str, list[Path]] = defaultdict(list)
    samples, replaced = {}, set()
    for name, record in records.items():
        for file in review_files(out, name):
            is_core = file.parent.name == name and file.stem != FAILED
            core = _result_in(out / name / file.stem) if is_core else None
            position = Position.of(core) if core and core.core_circle else None
            if is_core and position is None:  # it stays as it is, and its slide is flagged
                continue
            for made in _reviews_in(file):
                slide = counted_in[name]
                if made.sample and record.sample not in ("", made.sample):  # another took its slide's name
                    slide = by_sample.get(made.sample) or f"{name.rpartition('-')[0]}-{checksum(made.sample)[:8]}"
                target = review_path(out, slide, position, targets[slide])
                targets[slide].append(target)
                samples[target] = made.sample or record.sample
                replaced.add(file)
                # A review that was handed on to a moved slide is in two files.
                if made.review.saved_at not in gathered[target] or made.review.outlines:
                    gathered[target][made.review.saved_at] = made

    for target, reviews in gathered.items():
        if target.exists() and target not in replaced:
            write_atomically(staging / unused_name(target, "damaged").relative_to(out), target.read_bytes())
        write_reviews(staging / target.relative_to(out), saved_in_turn(reviews.values(), samples[target]))
    for file in replaced - gathered.keys():
        stage_removal(staging / file.relative_to(out))


def _reviews_in(file: Path) -> list[Format1Review]:
    """Empty if the file is damaged, or not of format 1."""
    with suppress(GleasonError), reading(file) as fields:
        if fields["format_version"] == 1:
            return reviews_of_format_1(fields, file)
    return []
