"""Locks on a cohort's folder, which work on storage that has none of its own."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from pathlib import Path

from filelock import FileLock, SoftFileLease, Timeout

from gleason.errors import UsageError
from gleason.results.folder import HIDDEN

_RUN_WAIT_SECONDS = 2
_WRITE_WAIT_SECONDS = 120
_LEASE_SECONDS = 20


class ReadOnlyError(UsageError):
    """A cohort's folder cannot be written to."""


def run_lock(out: Path) -> AbstractContextManager[None]:
    """Held for the whole of a run, which alone writes results. Reviews can be saved meanwhile."""
    return _locked(out, out / ".lock", _RUN_WAIT_SECONDS)


def write_lock(out: Path) -> AbstractContextManager[None]:
    """Held briefly, to change reviews and tables."""
    return _locked(out, out / HIDDEN / "lock", _WRITE_WAIT_SECONDS)


@contextmanager
def _locked(out: Path, path: Path, wait: float) -> Iterator[None]:
    with ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            _acquire(path, wait, held)
        except Timeout as error:
            raise UsageError(f"another run is writing to {out}; wait for it, or choose another folder") from error
        except OSError as error:
            raise ReadOnlyError(f"cannot write to {out}: {error.strerror}") from error
        yield


def _acquire(path: Path, wait: float, held: ExitStack) -> None:
    """The system's lock, which is freed however its holder ends; or else a file that lapses unless it is renewed."""
    try:
        held.enter_context(FileLock(path, timeout=wait, fallback_to_soft=False))
    except Timeout:
        raise
    except (OSError, NotImplementedError):
        lease = SoftFileLease(f"{path}.lease", lease_duration=_LEASE_SECONDS, timeout=_LEASE_SECONDS + wait)
        held.enter_context(lease)
