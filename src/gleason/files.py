"""Safe writes, the content of files, and which of them gleason wrote."""

import hashlib
import itertools
import logging
import os
import re
import shutil
import time
import uuid
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import xxhash

from gleason.errors import UsageError

_log = logging.getLogger(__name__)

StrPath = str | os.PathLike[str]

READY = ".ready"

_STAGING = ".staging-"
_REMOVAL = ".remove"
_SAMPLE_BYTES = 1 << 16
_BLOCK_BYTES = 1 << 22
_CLOCK_TICK_SECONDS = 2  # of FAT, the coarsest file system in use
_WRITTEN = ".gleason-written"
# Near the start of the pages and tables that gleason wrote before it listed their checksums.
_EARLIER_OUTPUT = re.compile(
    rb'content="gleason"|"product_version"|image,p_benign,|needs_review|highest_score|counted_core|training_seconds'
)


@contextmanager
def atomic(path: Path) -> Iterator[Path]:
    """Yield a scratch path that replaces `path` once the block succeeds, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex[:8]}.{path.name}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)


def write_atomically(path: Path, content: str | bytes, *, durable: bool = False) -> None:
    """With `durable`, wait until it is on the disk: that is slow, and is for what no program can make again."""
    with atomic(path) as scratch:
        scratch.write_bytes(as_bytes(content))
        if durable:
            with scratch.open("r+b") as file:
                os.fsync(file.fileno())


@contextmanager
def replacing(folder: Path) -> Iterator[Path]:
    """Yield an empty folder whose files replace those in `folder` once the block succeeds: all of them, or none.

    One rename decides. If the process dies after it, `finish_replacing` moves the rest. Only one process at a time
    may replace files in a folder.
    """
    finish_replacing(folder)
    for abandoned in folder.glob(f"{_STAGING}*"):
        shutil.rmtree(abandoned, ignore_errors=True)
    staging = folder / f"{_STAGING}{uuid.uuid4().hex[:8]}"
    try:
        staging.mkdir(parents=True)
        yield staging
        staging.rename(folder / READY)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    finish_replacing(folder)


def stage_removal(staged: Path) -> None:
    """Within `replacing`, remove the file that `staged` would replace."""
    staged.parent.mkdir(parents=True, exist_ok=True)
    staged.with_name(staged.name + _REMOVAL).touch()


def finish_replacing(folder: Path) -> None:
    """Complete a `replacing` that was decided. Any number of processes may do so at once.

    A file that another program holds, as on Windows, waits for the next call, and holds up no other.
    """
    ready, held = folder / READY, []
    for parent, _, names in os.walk(ready, topdown=False):
        for staged in (Path(parent, name) for name in names):
            try:
                _put_in_place(staged, folder / staged.relative_to(ready))
            except FileNotFoundError:  # another process was first
                continue
            except PermissionError as error:
                held.append(error)
        if not held:
            with suppress(FileNotFoundError):
                Path(parent).rmdir()
    if held:
        raise held[0]


def _put_in_place(staged: Path, target: Path) -> None:
    if target.suffix == _REMOVAL:
        target.with_suffix("").unlink(missing_ok=True)
        with suppress(OSError):  # it still holds files
            target.parent.rmdir()
        staged.unlink()
    else:
        target.parent.mkdir(parents=True, exist_ok=True)
        staged.replace(target)


def read_committed(path: Path) -> bytes:
    """A file's bytes as they will be once a `replacing` of its folder, or of the one above, is finished."""
    for folder in (path.parent, path.parent.parent):
        if (folder / READY).exists():
            staged = folder / READY / path.relative_to(folder)
            if staged.with_name(staged.name + _REMOVAL).exists():
                return staged.read_bytes()  # which raises FileNotFoundError
            with suppress(FileNotFoundError):
                return staged.read_bytes()
    return path.read_bytes()


class Written:
    """The files that gleason wrote in a folder where users also keep and edit their own.

    A hidden list holds the checksum and name of each version. It is added to first, so a write may be cut short.
    """

    def __init__(self, folder: Path, list_name: str = _WRITTEN) -> None:
        self._folder, self._list = folder, folder / list_name
        self._checksums: dict[str, set[str]] = {}
        self._read_list()

    @property
    def names(self) -> set[str]:
        return set(self._checksums)

    def is_edited(self, name: str) -> bool:
        """Whether there is a file of that name that is not as gleason wrote it."""
        if not (self._folder / name).exists():
            return False
        present = checksum((self._folder / name).read_bytes())
        if present not in self._checksums.get(name, ()):
            self._read_list()  # another process may have written it
        own_list = self._folder / f".{name}.written"  # as a manifest once had
        is_on_own_list = own_list.exists() and present in own_list.read_text()
        return present not in self._checksums.get(name, ()) and not is_on_own_list

    def require_free(self, *names: str) -> None:
        """Raise UsageError if one of these is a file of the user's, and not merely one of ours that was edited."""
        for name in names:
            path = self._folder / name
            if name not in self._checksums and path.exists() and not _EARLIER_OUTPUT.search(path.read_bytes(), 0, 2000):
                raise UsageError(
                    f"{path} was not written by gleason, and would be replaced; move it, or choose another folder"
                )

    def require_unedited(self, name: str, content: bytes = b"") -> None:
        """Raise UsageError if writing `content` under that name would replace somebody's work."""
        path = self._folder / name
        if self.is_edited(name) and path.read_bytes() != content:
            raise UsageError(f"{path} holds your own work, and would be replaced; move it, or choose another output")

    def add(self, name: str, content: bytes) -> None:
        """Put a version on the list, before it is written."""
        if (new := checksum(content)) not in self._checksums.get(name, ()):
            self._folder.mkdir(parents=True, exist_ok=True)
            with self._list.open("ab") as file:
                file.write(os.fsencode(f"\n{new} {name}"))
            self._checksums.setdefault(name, set()).add(new)

    def write(self, name: str, text: str | bytes) -> None:
        """A file that was edited is kept beside the new one."""
        path, content = self._folder / name, as_bytes(text)
        is_current = path.exists() and path.read_bytes() == content
        if not is_current:
            self.keep_if_edited(name)
        self.add(name, content)
        if not is_current:
            write_atomically(path, content)

    def remove(self, name: str) -> None:
        """A file that gleason never wrote stays, and one that was edited is kept under another name."""
        if name in self._checksums:
            self.keep_if_edited(name)
            (self._folder / name).unlink(missing_ok=True)

    def keep_if_edited(self, name: str) -> None:
        if self.is_edited(name):
            path, is_listed = self._folder / name, name in self._checksums
            kept = path.rename(unused_name(path, "edited" if is_listed else "earlier"))
            cause = "was changed by another program" if is_listed else "is from before"
            _log.warning("%s %s. It is kept as %s.", path, cause, kept.name)

    def _read_list(self) -> None:
        with suppress(FileNotFoundError, NotADirectoryError):
            for line in os.fsdecode(self._list.read_bytes()).splitlines():
                version, _, name = line.partition(" ")
                if name and os.path.basename(name) == name:  # noqa: PTH119 (a Path for each line is slow)
                    self._checksums.setdefault(name, set()).add(version)


def write_unless_edited(path: Path, text: str) -> None:
    """For files that users also make and edit, such as manifests. Raises UsageError rather than replace theirs."""
    written = Written(path.parent)
    written.require_unedited(path.name, as_bytes(text))
    written.write(path.name, text)


def as_paths(given: StrPath | Iterable[StrPath] | None) -> list[Path]:
    """For a parameter that takes one path, several or none."""
    return [Path(given)] if isinstance(given, str | os.PathLike) else list(map(Path, given or ()))


def names_in(folder: StrPath) -> list[str]:
    """The names in a folder, in order; none if there is no such folder."""
    try:
        return sorted(os.listdir(folder))  # noqa: PTH208 (making a Path of each takes longer than the listing)
    except (FileNotFoundError, NotADirectoryError):
        return []


def unused_name(path: Path, label: str) -> Path:
    """A path beside `path` that no file has, such as `summary.edited-2.csv`."""
    names = (path.with_stem(f"{path.stem}.{label}-{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())


def as_bytes(content: str | bytes) -> bytes:
    return content.encode(errors="replace") if isinstance(content, str) else content


def as_text(path: StrPath) -> str:
    """A path as JSON can hold it: a file's name may have bytes that are not text."""
    return as_bytes(str(path)).decode()


def checksum(content: str | bytes) -> str:
    return hashlib.sha256(os.fsencode(content)).hexdigest()


def content_id(*paths: Path, known: Mapping[str, str] | None = None) -> str:
    """An id that any change to the bytes of these files changes, and that renaming or copying them does not.

    A folder stands for all the files in it. Untouched files are read only once in a process, and not at all if
    `known`, which holds the ids that an earlier one stored by their `file_stamp`, has them.
    """
    stamp = file_stamp(*paths)
    if not stamp:
        return _read_id(paths)
    return (known or {}).get(stamp) or _remembered_id(paths, stamp)


@lru_cache(maxsize=100_000)
def _remembered_id(paths: tuple[Path, ...], stamp: str) -> str:
    return _read_id(paths)


def _read_id(paths: Iterable[Path]) -> str:
    ids = sorted(_file_id(file) for file in _files_in(paths))
    return ids[0] if len(ids) == 1 else xxhash.xxh3_128_hexdigest(" ".join(ids).encode())


def file_stamp(*paths: Path) -> str:
    """A text that stays the same only while these files are untouched, found without reading them.

    It is empty if one was written just now, as a further write in the same tick of the clock would leave no trace.
    Take it before reading the files.
    """
    stats = [file.stat() for file in _files_in(paths)]
    now = time.time()
    if any(abs(now - moment) < _CLOCK_TICK_SECONDS for stat in stats for moment in (stat.st_mtime, stat.st_ctime)):
        return ""
    # A copy can be given any modification time, but not the inode and change time of the file that it replaces.
    marks = [(stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino) for stat in stats]
    return xxhash.xxh3_64_hexdigest(repr(marks).encode())


def file_marks(path: StrPath) -> tuple[int, int, int, int] | None:
    """For caches of what is cheap to read again: they change with the file. None if it is gone."""
    try:
        stat = os.stat(path)  # noqa: PTH116 (making a Path of each doubles the time for ten thousand slides)
    except OSError:
        return None
    return stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino


def sampled_id(path: Path) -> str:
    """An id of a file's size, start, middle and end.

    It tells at no cost which files may be copies of each other, but misses most edits.
    """
    size = path.stat().st_size
    digest = hashlib.sha256(str(size).encode())
    with path.open("rb") as file:
        for offset in (0, size // 2, max(0, size - _SAMPLE_BYTES)):
            file.seek(offset)
            digest.update(file.read(_SAMPLE_BYTES))
    return digest.hexdigest()[:16]


def _files_in(paths: Iterable[Path]) -> Iterator[Path]:
    for path in paths:
        if path.is_dir():
            yield from sorted(file for file in path.rglob("*") if file.is_file())
        else:
            yield path


def _file_id(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb", buffering=0) as file:
        while block := file.read(_BLOCK_BYTES):
            digest.update(block)
    return digest.hexdigest()
