"""Deciding, by content, which slide on record each input of a run is, if any."""

import itertools
import logging
import os
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from gleason.cohort.orphaned_reviews import orphaned_reviews
from gleason.cohort.slide_files import SlideFiles, path_from
from gleason.datasets import Entry
from gleason.files import as_text, checksum
from gleason.results.review_files import review_files
from gleason.results.slide_record import Copy, SlideRecord
from gleason.running.inputs import Input
from gleason.threads import map_in_threads

log = logging.getLogger(__name__)

_STATED = ("patient", "case", "part", "mpp", "tma_map")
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

    def record(self, out: Path, new_order: int) -> SlideRecord:
        """Its record, with where it is now and any patient that it is now given."""
        record, entry, files = self.earlier or SlideRecord(), self.entry, self.files
        copies = [copy for copy in self.inputs.values() if copy]
        update: dict[str, object] = {"image": as_text(entry.image), "copies": copies}
        if not record.path and not record.has_result:
            update["order"] = new_order
        ids = record.ids_at(None)
        if _owner_of(entry):
            ids = {"patient": entry.patient, "case": entry.case, "part": entry.part}
        elif entry.part:
            ids["part"] = entry.part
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
    slides = [(each.entry, SlideFiles(each.files)) for each in inputs]
    known = {**orphaned_reviews(out, records), **records}
    matcher = _Matcher(out, known, {files.path for _, files in slides})
    touched = [files for _, files in slides if files.is_readable and not matcher.is_untouched(files)]
    touched = _read(touched, lambda files: files.samples, threads)
    samples = Counter(files.sample for files in touched)
    samples.update(record.sample for record in matcher.records.values() if record.content)
    touched = _read(touched, lambda files: samples[files.sample] > 1 and files.content(), threads)
    _read(touched, matcher.compare_with_its_place, threads)

    # In the order of the strength of the evidence, so that no input takes what belongs to another.
    matches: dict[int, Match] = {}
    for find in (matcher.in_its_place, matcher.by_content, matcher.archived):
        for index, (entry, files) in enumerate(slides):
            if index not in matches and (match := find(entry, files)):
                matches[index] = match
    for index, (entry, files) in enumerate(slides):
        is_copy = files is not matches[index].files
        matches[index].inputs[index] = Copy(image=as_text(entry.image), path=as_text(files.path)) if is_copy else None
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


def _may_be_one(first_owner: str, second_owner: str) -> bool:
    return not first_owner or not second_owner or first_owner == second_owner


def _contradict(first: Entry, second: Entry) -> bool:
    if _owner_of(first) and _owner_of(second) and first.group_key("part") != second.group_key("part"):
        return True
    stated = ((getattr(first, column), getattr(second, column)) for column in _STATED)
    return any(one and other and one != other for one, other in stated)


class _Matcher:
    def __init__(self, out: Path, records: Mapping[str, SlideRecord], input_paths: set[Path]) -> None:
        self._out, self._input_paths = out, input_paths
        self.records = {name: record for name, record in records.items() if not record.is_superseded}
        self._taken = {name.lower() for name in records}  # some file systems are blind to case
        self._claimed: dict[str, Match] = {}
        self._compared: dict[tuple[SlideFiles, str], bool] = {}
        self._at_path: dict[str, list[str]] = defaultdict(list)
        self._by_sample: dict[str, list[str]] = defaultdict(list)
        self._by_content: dict[str, list[str]] = defaultdict(list)
        self._by_file_name: dict[str, list[str]] = defaultdict(list)
        for name, record in sorted(self.records.items(), key=lambda item: -item[1].order):
            for path in {record.path, record.path_from_out}:
                self._at_path[path].append(name)
            for file_name in {Path(path).name for path in (record.path, *record.former_paths)}:
                self._by_file_name[file_name].append(name)
            if record.content:
                self._by_content[record.content].append(name)
            elif record.sample:
                self._by_sample[record.sample].append(name)

    def is_untouched(self, files: SlideFiles) -> bool:
        names = self._at_path.get(as_text(files.path), ())
        return bool(files.stamp) and any(self.records[name].stamp == files.stamp for name in names)

    def compare_with_its_place(self, files: SlideFiles) -> None:
        """Ahead of time, as comparing with a result of format 1 reads the slide's overview."""
        for name in self._at(files):
            self._is(files, name)

    def in_its_place(self, entry: Entry, files: SlideFiles) -> Match | None:
        """The same slide as was last seen at its path. A manifest may then correct its patient."""
        names = [name for name in self._free_at(files) if self.records[name].sample and self._is(files, name)]
        names.sort(key=lambda name: not _may_be_one(_owner_of(entry), self.records[name].owner))
        return self._claim(names[0], entry, files) if names else None

    def by_content(self, entry: Entry, files: SlideFiles) -> Match | None:
        """Any readable input: a slide that has moved, a copy of one in this run, one that was awaited, or a new one."""
        if not files.is_readable:
            return None
        names = list(self._by_content.get(files.known_content, ()))
        names += [name for sample in files.samples for name in self._by_sample.get(sample, ()) if self._is(files, name)]
        names = [name for name in names if self._may_be_for(entry, name)]
        if names and not files.is_empty:
            name = min(names, key=lambda name: name in self._claimed)
            return self._join(name, entry) if name in self._claimed else self._claim(name, entry, files)

        here = self._free_at(files)
        # A damaged result of format 1 has only its folder's name to tell where its slide was.
        named = [name for name in [_folder_name(files.path)] if name in self.records and name not in self._claimed]
        unseen = [name for name in here if not self.records[name].sample]
        unseen += [name for name in named if not self.records[name].sample and not self.records[name].path]
        awaited = [name for name in unseen if self._is(files, name)]
        if awaited and _may_be_one(_owner_of(entry), self.records[awaited[0]].owner):
            return self._claim(awaited[0], entry, files)
        match = self._claim(self._new_name(files.path), entry, files)
        if here and self.records[here[0]].has_result and not self._is(files, here[0]):
            log.warning(
                "%s is not the slide that was graded under that name, and gets a result of its own. "
                "The earlier one stays in the tables until you delete %s.",
                entry.image,
                self._out / here[0],
            )
        return match

    def archived(self, entry: Entry, files: SlideFiles) -> Match:
        """An input that cannot be read: the slide that was once at its path, or else a new one, which will fail."""
        path, owner = as_text(files.path), _owner_of(entry)
        names = [name for name in self._at(files) if _may_be_one(owner, self.records[name].owner)]
        for name in self._by_file_name.get(files.path.name, ()):
            record = self.records[name]
            has_moved = path in record.former_paths and _may_be_one(owner, record.owner)
            if has_moved or (name not in self._claimed and self._is_in_earlier_project(record, entry, files.path)):
                names.append(name)
        if not names:
            return self._claim(self._new_name(files.path), entry, files)
        if names[0] in self._claimed:
            return self._join(names[0], entry)
        return self._claim(names[0], entry, files)

    def _is_in_earlier_project(self, record: SlideRecord, entry: Entry, path: Path) -> bool:
        """Whether a slide of the same file name is the one that a moved or copied manifest lists at `path`."""
        if not record.owner or (record.owner, record.part) != (_owner_of(entry), entry.part):
            return False
        earlier = Path(record.path)
        return earlier not in self._input_paths and (earlier.parent.name == path.parent.name or not earlier.exists())

    def _at(self, files: SlideFiles) -> list[str]:
        """The slides last seen at this path, or at this place in a project that has moved; the latest first."""
        return self._at_path.get(as_text(files.path)) or self._at_path.get(path_from(self._out, files.path) or "?", [])

    def _free_at(self, files: SlideFiles) -> list[str]:
        return [name for name in self._at(files) if name not in self._claimed]

    def _is(self, files: SlideFiles, name: str) -> bool:
        if (files, name) not in self._compared:
            self._compared[files, name] = files.are(self.records[name], self._out / name)
        return self._compared[files, name]

    def _may_be_for(self, entry: Entry, name: str) -> bool:
        """Not if the slide is another patient's, or if this run lists it with another case, part, scale or map too."""
        listed = self._claimed[name].entry if name in self._claimed else None
        if listed and _contradict(listed, entry):
            return False
        if listed and _owner_of(listed):
            return True
        return name not in self.records or _may_be_one(_owner_of(entry), self.records[name].owner)

    def _claim(self, name: str, entry: Entry, files: SlideFiles) -> Match:
        self._claimed[name] = Match(name, entry, files, self.records.get(name))
        if files.known_content and name not in self._by_content[files.known_content]:
            self._by_content[files.known_content].append(name)
        return self._claimed[name]

    def _join(self, name: str, entry: Entry) -> Match:
        """A second input for a slide of this run. What only the second says of it still counts."""
        match = self._claimed[name]
        stated = {column: getattr(match.entry, column) or getattr(entry, column) for column in _STATED}
        match.entry = replace(match.entry, **stated)
        return match

    def _new_name(self, path: Path) -> str:
        """Never that of another slide's folder or reviews."""
        names = (_folder_name(path, attempt) for attempt in itertools.count())
        name = next(name for name in names if name.lower() not in self._taken and not review_files(self._out, name))
        self._taken.add(name.lower())
        return name


def _folder_name(path: Path, attempt: int = 0) -> str:
    """Readable, safe on any file system, and different for files of the same name."""
    stem = re.sub(r"[^A-Za-z0-9_-]+", "_", path.stem).strip("_-")[:60] or "slide"
    return f"{stem}-{checksum(str(path) + '+' * attempt)[:8]}"
