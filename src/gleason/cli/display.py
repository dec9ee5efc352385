"""Progress bars and tables for the terminal. Users' text is printed as it is, never as markup.

Rich is imported only when it is needed, so that every command can import this module and `--help` stays instant.
"""

from collections.abc import Iterable, Sequence
from typing import Self

from gleason.errors import duration


def say(text: str) -> None:
    print(_printable(text), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich.console import Console
    from rich.table import Table

    table = Table(box=None, pad_edge=False, show_header=any(header))
    for name in header:
        table.add_column(name, overflow="fold")
    for row in rows:
        table.add_row(*("–" if cell is None else _printable(str(cell)) for cell in row))
    Console(markup=False, highlight=False, emoji=False).print(table)


def _printable(text: str) -> str:
    """A file's name must not be able to send commands to the terminal."""
    return "".join(each if each.isprintable() or each == "\n" else "?" for each in text)


class Bar:
    """One progress bar. In a log, where it cannot redraw itself, it prints a line at every tenth."""

    def __init__(self) -> None:
        from rich.console import Console
        from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

        self._console = Console(stderr=True, markup=False, highlight=False)
        title = TextColumn("{task.description}", markup=False)
        columns = (title, BarColumn(), TaskProgressColumn(), TimeRemainingColumn())
        hidden = not self._console.is_terminal
        self._progress = Progress(
            *columns, console=self._console, transient=True, disable=hidden, speed_estimate_period=600
        )
        self._task = self._progress.add_task("Reading", total=None)
        self._logged = ("", 0)

    def __enter__(self) -> Self:
        self._progress.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._progress.stop()

    def show(self, description: str, done: float, total: int) -> None:
        if description != self._logged[0]:
            self._progress.reset(self._task, description=description, total=total, completed=int(done))
        self._progress.update(self._task, completed=done)
        stage = (description, int(10 * done / max(total, 1)))
        if stage != self._logged and total > 1 and not self._console.is_terminal:
            remaining = self._progress.tasks[0].time_remaining
            left = f", about {duration(remaining)} left" if remaining else ""
            self._console.print(f"{description}: {done:g} of {total}{left}", soft_wrap=True)
        self._logged = stage
