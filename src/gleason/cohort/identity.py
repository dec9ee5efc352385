"""Telling whether files on disk are a slide that is on record, while reading as little of them as is safe."""

import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from gleason.cohort.migrations.slides import files_as_recorded, shows_stored_tissue
from gleason.errors import SlideError
from gleason.files import as_text, content_id, file_stamp, sampled_id
from gleason.results.slide_record import SlideRecord
from gleason.slides import files_by_slide, find_slides, slide_files, slide_path


class SlideFiles:
    """The files of one slide, as they are now."""

    def __init__(self, files: tuple[Path, ...]) -> None:
        self.files = files
        self.path = slide_path(files)
        self.is_readable = all(file.is_file() and os.access(file, os.R_OK) for file in files)
        self.stamp = file_stamp(*files) if self.is_readable else ""
        self.known_content = ""
        """Empty until `content` has read the files."""

    @cached_property
    def sample(self) -> str:
        return sampled_id(max(self.files, key=os.path.getsize)) if self.is_readable else ""

    @property
    def is_empty(self) -> bool:
        return not any(file.stat().st_size for file in self.files)

    @cached_property
    def samples(self) -> set[str]:
        """Those that a record of this slide may hold: format 1 sampled the first file, not the largest."""
        return {self.sample, sampled_id(self.files[0])} if len(self.files) > 1 else {self.sample}

    def content(self) -> str:
        self.known_content = self.known_content or content_id(*self.files)
        return self.known_content

    def have_id(self, content_or_sample: str) -> bool:
        """Any slide may be one of which neither is known."""
        return not content_or_sample or (self.is_readable and content_or_sample in (*self.samples, self.content()))

    def are(self, record: SlideRecord, folder: Path) -> bool:
        """Whether these are the slide that is stored in `folder`."""
        if not self.is_readable:
            return False
        if self.stamp and self.stamp == record.stamp:
            return True
        if record.content:
            return record.sample in self.samples and self.content() == record.content
        if not record.has_result and record.path and Path(record.path).name != self.path.name:
            return False  # it was never read, so there is only its sample to go by
        if record.sample not in {"", *self.samples}:
            return False
        return shows_stored_tissue(self.files, record, folder)


class SlideFinder:
    """Finds the slides of the cohort in `out`: where they were last seen, or anywhere under `elsewhere`."""

    def __init__(self, out: Path, elsewhere: Path | None) -> None:
        self._out, self._elsewhere = out, elsewhere
        self._found: dict[str, Path] = {}

    def find(self, name: str, record: SlideRecord) -> Path:
        """The path of the slide that is stored in `out / name`. Raises SlideError if it is gone or was replaced."""
        places = [record.path, *record.former_paths]
        if record.path_from_out:
            places.insert(0, os.path.realpath(self._out / record.path_from_out))
        if name in self._found:
            places.insert(0, str(self._found[name]))
        for candidate in self._candidates([Path(place) for place in dict.fromkeys(places) if place], record):
            files = SlideFiles(files_as_recorded(candidate, [record]))
            if files.are(record, self._out / name):
                self._found[name] = files.path
                return files.path
        if record.path and Path(record.path).exists():
            raise SlideError(
                f"the file at {record.path} is not the slide that was graded: its content has changed; "
                "put the original back, or grade the new file, which gets a result of its own"
            )
        raise SlideError(f"the slide is no longer at {record.path}; put it back, or name its folder with --slides")

    def _candidates(self, places: list[Path], record: SlideRecord) -> Iterator[tuple[Path, ...]]:
        yield from (slide_files(place) for place in places if place.exists())
        if self._elsewhere is None:
            return
        paths, name = list(find_slides(self._elsewhere, skip=self._out)), Path(record.path).name
        yield from files_by_slide(path for path in paths if path.name == name).values()
        if record.sample:  # without one, only the name says which it is
            yield from files_by_slide(path for path in paths if path.name != name).values()


def path_from(out: Path, path: Path) -> str:
    """`path` relative to `out`, or nothing if they are on different drives."""
    try:
        return as_text(Path(os.path.relpath(path, out)).as_posix())
    except ValueError:
        return ""
