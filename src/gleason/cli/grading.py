"""The commands for grading slides."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Exit, Option, Typer

from gleason.cli import options
from gleason.cli.display import Bar, print_table, say
from gleason.errors import UsageError

if TYPE_CHECKING:
    from gleason.results import Row

app = Typer()

_ROWS_SHOWN = 25
_NAME_WIDTH = 21


@app.command()
def demo(out: options.Out = Path("demo")) -> None:
    """Draw a synthetic biopsy and grade it."""
    from gleason.synthetic import draw_biopsy, write_pyramid

    say("Drawing a synthetic biopsy. It is not tissue, so its grade says nothing about accuracy.")
    slide = out / "synthetic-biopsy.tiff"
    write_pyramid(slide, draw_biopsy()[0], mpp=1.0)
    grade([slide], out)


@app.command()
def grade(
    inputs: Annotated[list[Path], Argument(help="Slides, images, folders of them, or manifests.")],
    out: options.Out,
    mpp: options.Mpp = None,
    model: options.Model = None,
    specimen: options.Specimen = None,
    rule: options.Rule = "isup",
    cleanup_um: options.Cleanup = 0,
    tma_map: Annotated[Path | None, Option("--map", help="With --specimen tma: the patient at each position.")] = None,
    asap: Annotated[bool, Option("--asap", help="Also write the patterns as ASAP XML.")] = False,
    device: options.Device = "cpu",
    cores: options.Cores = None,
    timeout: options.Timeout = None,
    cluster: options.Cluster = None,
) -> None:
    """Grade slides. A rerun skips those that are unchanged."""
    from gleason.running.pool import early_worker

    with early_worker("gleason.cohort.jobs"), Bar() as bar:
        from gleason.cohort.jobs import Options
        from gleason.cohort.run import grade_slides
        from gleason.models import model_for_run
        from gleason.results import Settings
        from gleason.running.runner import Runner

        settings = Settings(rule=rule, cleanup_um=cleanup_um)
        chosen = Options(out.resolve(), model_for_run(model, device), settings, mpp, tma_map, asap, specimen)
        runner = Runner(cores, timeout, cluster)
        rows = grade_slides(inputs, chosen, runner, lambda done, total: bar.show("Grading", done, total)).values()
    _print_results(list(rows), out)
    if any(row.result.status == "failed" for row in rows):
        raise Exit(1)


def _print_results(rows: list["Row"], out: Path) -> None:
    from gleason.results import NOTICE

    odd_ones_first = sorted(rows, key=lambda row: (row.result.status != "failed", not row.flags, not row.copies))
    shown = odd_ones_first[:_ROWS_SHOWN] if len(rows) > _ROWS_SHOWN else rows
    header = ("Image", "Result", "Group", "Tissue\nmm²", "Tumour\nmm²", "Unexamined\nmm²", "Review")
    print_table(header, map(_cells, shown))
    if len(shown) < len(rows):
        say(f"... and {len(rows) - len(shown)} more in {out / 'summary.csv'}")
    for row in shown:
        if row.message and (row.awaits_review or not row.result.core):
            say(f"{row.title}: {row.message}")
    folders = {row.slide_folder if row.result.core else row.folder for row in rows}
    say(f"\nReport: {out / folders.pop() / 'report.html' if len(folders) == 1 else out / 'index.html'}")
    say(NOTICE)


def _cells(row: "Row") -> list[object]:
    """The model's result, and whether a person should look at it or has."""
    findings, title = row.result, row.title
    if len(title) > _NAME_WIDTH:
        title = f"{title[:8]}…{title[9 - _NAME_WIDTH :]}"
    unexamined = None if findings.tissue_mm2 is None else findings.total_unexamined_mm2
    areas = [None if area is None else f"{area:.2f}" for area in (findings.tissue_mm2, findings.tumour_mm2, unexamined)]
    review = ""
    if row.awaits_review:
        review = "yes"
    elif row.confirmed:
        review = row.confirmed.measured.score or "done"
    return [title, row.result.verdict, findings.grade_group, *areas, review]


@app.command()
def info(
    file: Annotated[Path | None, Argument(help="A slide or a bundle; by default the built-in model.")] = None,
    mpp: options.Mpp = None,
) -> None:
    """Say what a slide or a model bundle is."""
    from gleason.models import load_bundle
    from gleason.models.bundle import CARD
    from gleason.slides import slide_facts

    if file is None or str(file) == "default" or (file / CARD).exists():
        facts = load_bundle(file).facts()
    elif file.exists():
        facts = slide_facts(file, mpp)
    else:
        raise UsageError(f"there is no file or folder {file}")
    print_table(("", ""), facts.items())
