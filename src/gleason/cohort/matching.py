"""Deciding, by content, which slide on record each input of a run is, if any."""

import itertools
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path

from gleason.cohort.identity import SlideFiles, path_from
from gleason.cohort.migrations.slides import files_as_recorded
from gleason.cohort.reviews import reviewed_ids
from gleason.datasets import Entry
from gleason.datasets.tables.rows import column_name
from gleason.files import as_text, checksum
from gleason.results.slide_record import Copy, PartKey, SlideRecord
from gleason.running.inputs import Input
from gleason.threads import map_in_threads

_log = logging.getLogger(__name__)

_STATED = ("patient", "case", "part", "block", "mpp", "tma_map", "specimen")
"""What a manifest may say of a slide. Identical files of which it says different things are listed apart."""


@dataclass
class Match:
    """A slide of this run, and the folder that it has or gets."""

    name: str
    entry: Entry
    files: SlideFiles
    earlier: SlideRecord | None
    inputs: dict[int, Copy | None] = field(default_factory=dict)
    """By their place in the run: its own file as None, and any copies of it."""
    replaces_in: set[PartKey] = field(default_factory=set)

    def record(self, out: Path, new_order: int) -> SlideRecord:
        """Its record, with where it is now and any patient that it is now given."""
        record, entry, files = self.earlier or SlideRecord(), self.entry, self.files
        copies = [copy for copy in self.inputs.values() if copy]
        if not (entry.carried or _owner_of(entry)):  # no manifest speaks of it, so the last one's columns stay
            carried = {each.path: each.carried for each in record.copies}
            copies = [each.model_copy(update={"carried": carried.get(each.path, each.carried)}) for each in copies]
            entry = replace(entry, carried=record.carried)
        elif "split" not in map(column_name, entry.carried):  # or `improve` would train on its test patients
            split = {heading: side for heading, side in record.carried.items() if column_name(heading) == "split"}
            entry = replace(entry, carried=entry.carried | split)
        update: dict[str, object] = {"image": as_text(entry.image), "copies": copies, "carried": entry.carried}
        update["replaces_in"] = sorted(self.replaces_in.union(record.replaces_in))
        if self.earlier is None:
            update["order"] = new_order
        ids = record.ids_at(None)
        if _owner_of(entry):
            ids = {"patient": entry.patient, "case": entry.case, "part": entry.part, "block": entry.block}
        else:
            ids |= {"part": entry.part or record.part, "block": entry.block or record.block}
        if ids != record.ids_at(None):  # its reports name the patient, so they are due again
            update |= {**ids, "graded_with": ""}
        if files.is_readable or not record.sample:
            path = as_text(files.path)
            # A link, or any file of a DICOM series, may stand for it, and leads nowhere once it is archived.
            named = as_text(Path(os.path.realpath(entry.image.parent), entry.image.name))
            others = dict.fromkeys([record.path, *record.former_paths, named, *(copy.path for copy in copies)])
            update |= {"path": path, "path_from_out": path_from(out, files.path)}
            update["former_paths"] = [each for each in others if each not in ("", path)]
        if files.is_readable and (not files.stamp or files.stamp != record.stamp):
            update |= {"content": record.content or files.known_content, "sample": files.sample, "stamp": files.stamp}
        return record.model_copy(update=update)


def match_inputs(out: Path, inputs: Sequence[Input], records: Mapping[str, SlideRecord], threads: int) -> list[Match]:
    """A match for each distinct slide, in the order of `inputs`. Only files that may be known are read whole."""
    slides = [(each.entry, SlideFiles(files_as_recorded(each.files, records.values()))) for each in inputs]
    matcher = _Matcher(out, records)
    touched = [files for _, files in slides if files.is_readable and not matcher.is_untouched(files)]
    touched = _read(touched, lambda files: files.samples, threads)
    samples = Counter(files.sample for files in touched)
    samples.update(record.sample for record in matcher.records.values() if record.content)
    _read(touched, lambda files: samples[files.sample] > 1 and files.content(), threads)

    # In the order of the strength of the evidence, so that no input takes what belongs to another.
    matches: dict[int, Match] = {}
    for find in (matcher.in_its_place, matcher.by_content, matcher.archived):
        for index, (entry, files) in enumerate(slides):
            if index not in matches and (match := find(entry, files)):
                matches[index] = match
    for index, (entry, files) in enumerate(slides):
        copy = Copy(image=as_text(entry.image), path=as_text(files.path), carried=entry.carried)
        matches[index].inputs[index] = None if files is matches[index].files else copy
        matches[index].replaces_in |= matcher.parts_at(files, besides=matches[index].name)
    return list({matches[index].name: matches[index] for index in sorted(matches)}.values())


def _read(slides: Sequence[SlideFiles], read: Callable[[SlideFiles], object], threads: int) -> list[SlideFiles]:
    """Those of `slides` that could be read. The others are marked, so that a bad disk sector stops one slide alone."""

    def try_to_read(files: SlideFiles) -> None:
        try:
            read(files)
        except OSError:
            files.is_readable = False

    map_in_threads(try_to_read, slides, threads)
    return [files for files in slides if files.is_readable]


def _owner_of(entry: Entry) -> str:
    return entry.patient or entry.case


def _may_be_one(entry: Entry, record: SlideRecord) -> bool:
    """Not if they name different patients, cases or parts. A case that is only its patient's id names none."""
    cases = ["" if each.case == each.patient else each.case for each in (entry, record)]
    pairs = [(_owner_of(entry), record.owner), cases, (entry.part, record.part)]
    return not any(one and other and one != other for one, other in pairs)


def _contradict(first: Entry, second: Entry) -> bool:
    if _owner_of(first) and _owner_of(second) and first.group_key("part") != second.group_key("part"):
        return True
    stated = ((getattr(first, column), getattr(second, column)) for column in _STATED)
    return any(one and other and one != other for one, other in stated)


class _Matcher:
    def __init__(self, out: Path, records: Mapping[str, SlideRecord]) -> None:
        self._out = out
        self.records = {name: record for name, record in records.items() if not record.is_superseded}
        self._taken = {name.lower() for name in records}  # some file systems are blind to case
        self._claimed: dict[str, Match] = {}
        self._at_path: dict[str, list[str]] = defaultdict(list)
        self._once_at_path: dict[str, list[str]] = defaultdict(list)
        self._copied_at: dict[str, list[str]] = defaultdict(list)
        self._by_id: dict[str, list[str]] = defaultdict(list)  # its content or, until that is read, its sample
        for name, record in sorted(self.records.items(), key=lambda item: -item[1].order):
            # If a record had to be made of a damaged result, only its folder's name tells where the slide was.
            for path in {record.path or name, record.path_from_out} - {""}:
                self._at_path[path].append(name)
            for path in record.former_paths:
                self._once_at_path[path].append(name)
            for copy in record.copies:
                self._copied_at[copy.path].append(name)
            self._by_id[record.content or record.sample].append(name)

    def is_untouched(self, files: SlideFiles) -> bool:
        names = self._at_path.get(as_text(files.path), ())
        return bool(files.stamp) and any(self.records[name].stamp == files.stamp for name in names)

    def in_its_place(self, entry: Entry, files: SlideFiles) -> Match | None:
        """The same slide as was last seen at its path. A manifest may then correct its patient."""
        names = [name for name in self._free_at(files) if self.records[name].sample and self._is(files, name)]
        names.sort(key=lambda name: not _may_be_one(entry, self.records[name]))
        return self._claim(names[0], entry, files) if names else None

    def by_content(self, entry: Entry, files: SlideFiles) -> Match | None:
        """Any readable input: a slide that has moved, a copy of one in this run, one that was awaited, or a new one."""
        if not files.is_readable:
            return None
        names = []
        if not files.is_empty:
            names += self._by_id[files.known_content] if files.known_content else []
            names += [name for sample in files.samples for name in self._by_id[sample] if self._is(files, name)]
        here = self._free_at(files)
        awaited = [name for name in here if not self.records[name].sample and self._is(files, name)]
        may_be_for = partial(self._may_be_for, entry)
        if names := list(filter(may_be_for, names)) or list(filter(may_be_for, awaited)):
            return self._claim(min(names, key=lambda name: name in self._claimed), entry, files)
        if here and self.records[here[0]].has_result and not self._is(files, here[0]):
            _log.warning(
                "%s is not the slide that was graded under that name, and gets a result of its own. "
                "The earlier one stays in the tables until you delete %s.",
                entry.image,
                self._out / here[0],
            )
        return self._claim(self._new_name(files), entry, files)

    def archived(self, entry: Entry, files: SlideFiles) -> Match:
        """An input that cannot be read: the slide that was once at its path, or else a new one, which will fail."""
        names = [*self._at(files), *self._once_at_path[as_text(files.path)]]
        names = [name for name in names if _may_be_one(entry, self.records[name])]
        return self._claim(names[0] if names else self._new_name(files), entry, files)

    def parts_at(self, files: SlideFiles, besides: str) -> set[PartKey]:
        """Those of the other slides that were last seen at this path."""
        names = {*self._at(files), *self._copied_at[as_text(files.path)]} - {besides}
        return {key for name in names for key in self.records[name].affected_parts}

    def _at(self, files: SlideFiles) -> list[str]:
        """The slides last seen at this path, or at this place in a project that has moved; the latest first."""
        at, path = self._at_path, files.path
        return at[as_text(path)] or at[path_from(self._out, path)] or at[_folder_name(path)]

    def _free_at(self, files: SlideFiles) -> list[str]:
        return [name for name in self._at(files) if name not in self._claimed]

    def _is(self, files: SlideFiles, name: str) -> bool:
        return files.are(self.records[name], self._out / name)

    def _may_be_for(self, entry: Entry, name: str) -> bool:
        """Not if it is on record for another case or part, or if this run also lists it with other particulars."""
        listed = self._claimed[name].entry if name in self._claimed else None
        if listed and _contradict(listed, entry):
            return False
        if listed and _owner_of(listed):
            return True
        return name not in self.records or _may_be_one(entry, self.records[name])

    def _claim(self, name: str, entry: Entry, files: SlideFiles) -> Match:
        if match := self._claimed.get(name):  # by an identical file; what only this input says of it still counts
            stated = {column: getattr(match.entry, column) or getattr(entry, column) for column in _STATED}
            match.entry = replace(match.entry, **stated)
            return match
        self._claimed[name] = Match(name, entry, files, self.records.get(name))
        if files.known_content and not files.is_empty and name not in self._by_id[files.known_content]:
            self._by_id[files.known_content].append(name)
        return self._claimed[name]

    def _new_name(self, files: SlideFiles) -> str:
        """Never that of another slide's folder or reviews."""
        names = (_folder_name(files.path, attempt) for attempt in itertools.count())
        free = (name for name in names if name.lower() not in self._taken)
        name = next(name for name in free if all(map(files.have_id, reviewed_ids(self._out, name))))
        self._taken.add(name.lower())
        return name


def _folder_name(path: Path, attempt: int = 0) -> str:
    """Readable, safe on any file system, and different for files of the same name."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem).strip("_-")[:60] or "slide"
    return f"{stem}-{checksum(str(path) + '+' * attempt)[:8]}"
