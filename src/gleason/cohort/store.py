"""An output folder. Its records are the truth; every table and page is derived from them."""

import logging
import os
import threading
import uuid
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path, PurePath

from gleason.cohort.identity import SlideFinder
from gleason.cohort.listing import Listing, flagged_rows, read_cache, read_listing, write_cache
from gleason.cohort.locks import ReadOnlyError, write_lock
from gleason.cohort.migrations.folders import holds_results, upgrade_folder
from gleason.cohort.review_file import ReviewFile
from gleason.cohort.reviews import pass_on_reviews, reviewed_slides
from gleason.cohort.saving import update_reports
from gleason.cohort.storage import LaterFormatError, load_array, load_result
from gleason.cohort.tables import Tables, rows_by_case
from gleason.errors import GleasonError, UsageError
from gleason.files import StrPath, finish_replacing, write_atomically
from gleason.results import ArrayPicture, Corrections, Result, Review, Reviews, Row
from gleason.results.folder import CASE_PAGES, HIDDEN, REVIEWS, slide_folder
from gleason.results.slide_record import SlideRecord
from gleason.slides import Slide, open_slide

_log = logging.getLogger(__name__)


class WriteError(GleasonError):
    """The disk did not take what was to be stored. The same call may succeed later."""


class Cohort:
    """The results in `out`, named by their folders as in `summary.csv`. Several threads may share one.

    Only `open`, `update`, `catch_up` and the changes to reviews write anything.
    """

    def __init__(self, out: StrPath, slides: StrPath | None = None) -> None:
        self.out = Path(out).resolve()
        self.listings, made = read_cache(self.out)
        self.tables = Tables(self.out, made)
        self._finder = SlideFinder(self.out, None if slides is None else Path(slides))
        self._lock = threading.RLock()
        self._rows: dict[str, Row] | None = None
        self._changed: set[str] = set()  # slides that were read anew since the last write
        self._is_cached = True
        self._state_written: object = None

    @classmethod
    def open(cls, out: StrPath, slides: StrPath | None = None) -> "Cohort":
        """For a command: the cohort, brought up to date if it can be. `slides` is a folder to look in for slides."""
        folder = Path(out)
        if not folder.is_dir() or not ((folder / HIDDEN).is_dir() or any(map(holds_results, folder.iterdir()))):
            raise UsageError(f"{out} holds no results; give a folder that `gleason grade` wrote")
        cohort = cls(folder, slides)
        try:
            cohort.update()
        except (ReadOnlyError, OSError) as error:
            upgrade_folder(cohort.out, cohort.read(), cohort.next_order)  # which explains, if the folder needs it
            _log.warning("The tables in %s were not brought up to date: %s", out, error)
        return cohort

    # Reading

    def read(self) -> list[str]:
        """Take in whatever has changed on disk. Returns the names of the folders that have no record."""
        with self._lock:
            folders, reviewed = self._folders(), reviewed_slides(self.out)
            for name in sorted(folders | self.listings.keys()):
                self._read_slide(name, is_reviewed=name in reviewed)
            return sorted(folders - self.listings.keys())

    @property
    def rows(self) -> list[Row]:
        """Without their shapes, as they were last read."""
        with self._lock:
            return list(self._rows_by_folder().values())

    def row(self, folder: str) -> Row:
        """A row as it is on disk now. Raises KeyError if the cohort has none of that folder."""
        return {row.folder: row for row in self.rows_of_slide(folder)}[folder]

    def rows_of_slide(self, folder: str) -> list[Row]:
        """The rows of all the cores of a microarray, or else the one row."""
        with self._lock:
            return [self._rows_by_folder()[row.folder] for row in self._listing(folder).rows]

    def case_of(self, folder: str) -> list[Row]:
        own = self.row(folder)
        return rows_by_case(self.out, self.rows).get(own.case_key, [])

    def record(self, folder: str) -> SlideRecord:
        return self._listing(folder).record

    def result(self, folder: str, *, with_maps: bool = True) -> Result:
        return load_result(self.out / self.row(folder).folder, with_maps=with_maps)

    def reviews(self, folder: str) -> Reviews:
        return self.review_file(folder).reviews

    def whole_row(self, folder: str) -> Row:
        """With its result's maps, its reviews' outlines, and the result that its confirmed review was made on."""
        return self.review_file(folder).whole_row()

    def array(self, folder: str) -> ArrayPicture | None:
        """The picture of the microarray that a core, or a failure, belongs to."""
        row = self.row(folder)
        return load_array(self.out / (row.slide_folder if row.result.core else folder))

    def slide_path(self, folder: str) -> Path:
        """Where the very slide of a result is now. Raises SlideError if it is gone, or was replaced."""
        return self._finder.find(slide_folder(folder), self.record(folder))

    def open_slide(self, folder: str, result: Result | None = None) -> Slide:
        """The slide at `slide_path`, at the scale of `result`, or else of its present result."""
        graded = (result or self.row(folder).result).slide
        return open_slide(self.slide_path(folder), graded.given_mpp if graded else self.record(folder).mpp)

    def _folders(self) -> set[str]:
        names = {entry.name for entry in os.scandir(self.out) if entry.is_dir() and not entry.name.startswith(".")}
        return names - {REVIEWS, CASE_PAGES}

    def _listing(self, folder: str) -> Listing:
        name = slide_folder(folder)
        with self._lock:
            if name in self.listings:
                self._read_slide(name)
            return self.listings[name]

    def _read_slide(self, name: str, *, is_reviewed: bool = True) -> None:
        known = self.listings.get(name)
        try:
            listing = self.listings[name] = read_listing(self.out, name, known, is_reviewed=is_reviewed)
        except LaterFormatError:
            raise
        except GleasonError:
            listing = None
            self.listings.pop(name, None)
        if listing is not known:
            self._changed.add(name)
            self._rows, self._is_cached = None, False

    def _rows_by_folder(self) -> dict[str, Row]:
        if self._rows is None:
            self._rows = {row.folder: row for row in flagged_rows(self.listings.values())}
        return self._rows

    # Reviewing. `based_on` is the `Row.version` that the reviewer saw: if it is no longer, ConflictError is raised.

    def save_review(
        self, folder: str, corrections: Corrections, based_on: str | None = None, *, keep_draft: bool = False
    ) -> Row:
        """Save a draft or a confirmed review. After a conflict, `corrections` are in the history.

        With `keep_draft`, the reviewer's own draft goes to the history too, and is not merely continued.
        """
        return self._review(folder, lambda file: file.save(corrections, based_on, keep_draft=keep_draft))

    def withdraw(self, folder: str, reviewer: str = "", based_on: str | None = None) -> Row:
        """Move a reading to the history, so that another reader's counts again, or else the model's result."""
        return self._review(folder, lambda file: file.withdraw(reviewer, based_on))

    def settle(self, folder: str, reader: str, by: str, based_on: str | None = None) -> Row:
        """End a disagreement: the reading of `reader` stands. Every reading is kept as it is."""
        return self._review(folder, lambda file: file.settle(reader, by, based_on))

    def save_reviews(self, corrections: Mapping[str, Corrections]) -> None:
        """Save a review for each folder, and update the tables once."""
        with self._reviewing():
            for folder, entered in corrections.items():
                self.review_file(folder).save(entered, based_on=None)
                self._read_slide(slide_folder(folder))

    def _review(self, folder: str, change: Callable[[ReviewFile], None]) -> Row:
        with self._reviewing():
            try:
                change(self.review_file(folder))
            finally:
                self._read_slide(slide_folder(folder))
            return self.row(folder)

    def review_file(self, folder: str) -> ReviewFile:
        listing = self._listing(folder)
        if all(row.folder != folder for row in listing.rows):
            raise KeyError(folder)
        return ReviewFile(self.out, folder, listing.record)

    @contextmanager
    def _reviewing(self) -> Iterator[None]:
        with self._lock, write_lock(self.out):
            is_behind = self._state() != self._state_written
            try:
                if is_behind:
                    self._catch_up()
                self._announce_change()
                yield
            except OSError as error:
                raise WriteError(f"the review could not be saved in {self.out}: {error.strerror}") from error
            finally:
                try:
                    self._write_derived(check_pages=is_behind)
                except OSError as error:  # a review that is on disk is saved, whatever becomes of the tables
                    _log.warning("The tables in %s were not brought up to date: %s", self.out, error.strerror)

    # Bringing the folder up to date

    def catch_up(self) -> None:
        """As `read`, and finish what earlier releases, killed commands and deleted folders have left to do."""
        with self._lock, write_lock(self.out):
            self._catch_up()

    def update(self) -> None:
        """As `catch_up`, and write the tables and pages. Raises OSError if the disk does not take them."""
        with self._lock, write_lock(self.out):
            self._catch_up()
            with suppress(OSError):  # then the tables will fail too
                self._announce_change()
            self._write_derived(check_pages=True)
            if not self._is_cached:
                write_cache(self.out, self.listings.values(), self.tables.made)
                self._is_cached = True

    def _catch_up(self) -> None:
        finish_replacing(self.out)
        unrecorded = self.read()
        for name in sorted(self._changed):
            with suppress(OSError):  # a file that another program holds waits for the next command
                finish_replacing(self.out / name)
            if name in self.listings and not self.listings[name].stamp:
                self._read_slide(name)
        for name in upgrade_folder(self.out, unrecorded, self.next_order):
            self._read_slide(name)
        reviewed = reviewed_slides(self.out)
        if deleted := reviewed - self._folders():
            unreviewed = {
                name: each.record for name, each in self.listings.items() if each.rows and name not in reviewed
            }
            for name in pass_on_reviews(self.out, deleted, unreviewed):
                self._read_slide(name)

    @property
    def next_order(self) -> int:
        return 1 + max((listing.record.order for listing in self.listings.values()), default=0)

    def _write_derived(self, *, check_pages: bool) -> None:
        for name in sorted(self._changed & self.listings.keys() & reviewed_slides(self.out)):
            with suppress(OSError, GleasonError):  # a damaged result is flagged, and stops no other
                update_reports(self.out, self.listings[name])
        self._changed.clear()
        try:
            self.tables.write(self.rows, check_pages=check_pages)
        except OSError:
            self._state_written = None
            self.tables.remove_cases()
            raise

    def _announce_change(self) -> None:
        """Tell other processes that what they have read is out of date, before making it so."""
        write_atomically(self.out / HIDDEN / "change", uuid.uuid4().hex)
        self._state_written = self._state()

    def _state(self) -> object:
        """Changes when another process has written, or a folder has come or gone. It is far quicker than `read`."""
        change = self.out / HIDDEN / "change"
        return change.exists() and change.read_bytes(), self._folders()


def save_review(out: StrPath, folder: str, corrections: Corrections) -> Review:
    """The review that is made of `corrections` to the result in `folder`. It is stored, and the tables follow."""
    cohort, folder = _last_cohort(Path(out).resolve()), PurePath(folder).as_posix()
    if slide_folder(folder) not in cohort.listings:  # it may have been graded since the last call
        cohort.catch_up()
    try:
        file = cohort.review_file(folder)
    except KeyError:
        raise UsageError(f"{out} has no result in {folder}") from None
    basis = file.basis_of(corrections)
    file.require_consistent(corrections)
    cohort.save_review(folder, corrections)
    return cohort.reviews(folder).latest_of(corrections.reviewer) or file.review_of(corrections, basis)


@lru_cache(maxsize=1)
def _last_cohort(out: Path) -> Cohort:
    """Kept between calls, so that a script that saves many reviews reads the folder once."""
    return Cohort.open(out)
