"""What the formats of an export share: finding what to export, and writing a folder of files as one."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from gleason.cohort.store import Cohort
from gleason.datasets import Entry
from gleason.errors import GleasonError, SlideError, UsageError, listing
from gleason.files import Written, finish_replacing, replacing, stage_removal
from gleason.results import Row

_PLAIN_NAME = re.compile(r"\w[\w .-]{0,99}", re.ASCII)


@dataclass
class Exported:
    written: list[Path] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)
    """A sentence for each thing that might be expected, and is not there."""
    entries: list[Entry] = field(default_factory=list)
    """The rows, if it is a manifest."""
    unreviewed: int = 0
    """How many of the results have no confirmed review."""
    key: Path | None = None
    """The file that says what an anonymous export's codes stand for."""

    def add(self, rows: Sequence[Row], *files: Path) -> None:
        self.written += files
        self.unreviewed += sum(not row.confirmed for row in rows)

    @contextmanager
    def leaving_out(self, title: str) -> Iterator[None]:
        """If a slide or its result cannot be used, note why, and go on."""
        try:
            yield
        except UsageError:
            raise
        except GleasonError as error:
            self.left_out.append(f"{title}: {str(error).rstrip('.')}.")

    def nothing(self, cause: str) -> UsageError:
        """The error for an export that has nothing in it."""
        return UsageError(listing(cause, self.left_out))


def file_stems(slides: Mapping[str, Sequence[Row]]) -> dict[str, str]:
    """A name for each slide's files: the image's own or, where two images share one, that of its folder."""
    stems = {folder: PurePath(rows[0].result.image).stem for folder, rows in slides.items()}
    uses = Counter(name.casefold() for name in (*stems, *stems.values()))
    is_usable = {stem: uses[stem.casefold()] == 1 and bool(_PLAIN_NAME.fullmatch(stem)) for stem in stems.values()}
    return {folder: stem if is_usable[stem] else folder for folder, stem in stems.items()}


def slide_or_last_path(cohort: Cohort, folder: str) -> Path:
    """Where a result's slide is or, if it was archived, where it was. Raises SlideError if another took its place."""
    try:
        return cohort.slide_path(folder)
    except SlideError:
        last = Path(cohort.record(folder).path)
        if last.exists():
            raise
        return last


def rows_with_maps(cohort: Cohort, rows: Sequence[Row], exported: Exported) -> list[Row]:
    """The whole rows of those of a slide's results that have a map to export."""
    found = []
    for row in rows:
        if row.result.core and row.final_status == "no_tissue":
            continue
        with exported.leaving_out(row.title):
            whole = cohort.whole_row(row.folder)
            basis = whole.basis or whole.result
            if basis.maps is None:
                raise GleasonError(f"it has no map ({basis.verdict})")
            if whole.confirmed and not whole.confirmed.is_for(basis):
                raise GleasonError("the map that its reading was made on is lost")
            found.append(whole)
    return found


@contextmanager
def exporting_into(target: Path, format: str) -> Iterator[Path]:
    """Yield an empty folder, whose files then take the place of the last export of that format in `target`.

    Raises UsageError, and changes nothing, if that would replace a file that is not as it was exported.
    """
    if target.exists() and not target.is_dir():
        raise UsageError(f"{target} is a file; this format is written into a folder")
    finish_replacing(target)
    written, is_new = Written(target, f".{format}-export"), not target.exists()
    try:
        with replacing(target) as staging:
            yield staging
            files = list(staging.iterdir())
            for file in files:
                written.require_unedited(file.name, file.read_bytes())
            for file in files:
                written.add(file.name, file.read_bytes())
            for name in written.names - {file.name for file in files}:
                if (target / name).is_file() and not written.is_edited(name):
                    stage_removal(staging / name)
    finally:
        if is_new:
            with suppress(OSError):  # it holds the export
                target.rmdir()
