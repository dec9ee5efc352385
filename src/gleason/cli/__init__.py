"""The command line. Each command imports what it needs when it runs, so that `--help` is instant."""

import gc
import io
import logging
import os
import sys
from typing import Annotated

import typer

from gleason.cli import evaluating, exchange, grading, studies, training
from gleason.errors import GleasonError, UsageError
from gleason.version import __version__

_PAPERS = """\b
The two papers:
  study segmentation    Hassan et al. (2021): backbones, decoders and losses.
  study classification  Gifani and Shalbaf (2024): 15 pretrained networks."""

app = typer.Typer(
    help="Gleason grading of prostate H&E slides and tissue microarrays. For research, not for diagnosis.",
    epilog=_PAPERS,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for _commands in (grading, exchange, training, evaluating):
    app.add_typer(_commands.app)
app.add_typer(studies.app, name="study", hidden=True)


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"gleason {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    if logging.lastResort:  # which prints warnings to whatever standard error is at the time
        logging.getLogger("gleason").addHandler(logging.lastResort)


def main() -> None:
    gc.set_threshold(300_000)  # or the collector spends a tenth of a second walking freshly imported modules
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "1")  # to look for them, it would open every installed package
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="replace")  # not every console has µ or ²
    try:
        app()
    except (GleasonError, OSError) as error:
        typer.echo(f"Error: {error}", err=True)
        sys.exit(2 if isinstance(error, UsageError) else 1)
    finally:
        if "torch" not in sys.modules:  # whose extensions would print their uncollected objects as leaks
            gc.freeze()  # nor need it walk them on the way out
