"""The command that measures a model."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Exit, Option, Typer

from gleason.cli import options
from gleason.cli.display import Bar, print_table, say
from gleason.errors import UsageError

if TYPE_CHECKING:
    from gleason.evaluation import Evaluation

app = Typer()

_CAUSES_SHOWN = 10


@app.command()
def evaluate(
    manifest: Annotated[Path, Argument(help="A table of images with their masks, labels or scores.")],
    out: options.Out,
    model: Annotated[
        list[str] | None, Option(metavar="BUNDLE", help="A model bundle, or default. Repeat it to compare several.")
    ] = None,
    predictions: Annotated[
        list[Path] | None, Option(help="A table of predictions, such as a summary.csv. Repeat it to compare several.")
    ] = None,
    columns: Annotated[
        tuple[str, str] | None,
        Option(metavar="TRUTH PREDICTED", help="Compare two of the table's own columns instead."),
    ] = None,
    specimen: Annotated[Literal["biopsy", "resection", "tma-core"], Option(help="What the images show.")] = "biopsy",
    rule: options.Rule = "isup",
    cleanup_um: options.Cleanup = 0,
    device: options.Device = "cpu",
    cores: options.Cores = None,
    timeout: options.Timeout = None,
    cluster: options.Cluster = None,
) -> None:
    """Measure models, or anyone's predictions, against the truth. A rerun skips the images that are unchanged."""
    from gleason.evaluation import evaluate, evaluate_columns
    from gleason.results import Settings

    if columns and (model or predictions):
        raise UsageError(
            "--columns compares the table's own columns, so it goes with neither --model nor --predictions"
        )
    if columns:
        found = evaluate_columns(manifest, out, *columns)
    else:
        with Bar() as bar:
            found = evaluate(
                manifest,
                out,
                model=model,
                predictions=predictions,
                settings=Settings(specimen=specimen, rule=rule, cleanup_um=cleanup_um),
                device=device,
                cores=cores,
                timeout=timeout,
                cluster=cluster,
                on_image=lambda done, total: bar.show("Evaluating", done, total),
            )
    evaluations = [found, *found.others]
    _print_figures(evaluations)
    for each in evaluations:
        causes = [f"{image}: {cause}" for image, cause in (each.contradicted_masks | each.failures).items()]
        for line in causes[:_CAUSES_SHOWN]:
            say(f"{each.predictor}: {line}" if found.others else line)
    say(f"Report: {out / 'report.html'}")
    for warning in reversed(found.every_warning):  # the gravest stays in sight
        say(warning)
    if any(each.failures for each in evaluations):
        raise Exit(1)


def _print_figures(evaluations: list["Evaluation"]) -> None:
    from gleason.evaluation.tables import SECTION_TITLES, counts_of, headline_metrics, side_by_side, title_of, units_of

    def show(header: tuple[str, ...], rows: list[tuple[object, ...]]) -> None:
        if rows:
            print_table(header, rows)
            say("")

    for evaluation in evaluations:
        if len(evaluations) > 1:
            say(f"{evaluation.predictor}\n")
        for name, section in evaluation.sections.items():
            estimates = {title_of(metric): section.metrics[metric] for metric in headline_metrics(section)}
            header = (f"{SECTION_TITLES[name]} ({section.count})", "Value (95% interval)", "")
            show(header, [(title, estimate, counts_of(estimate)) for title, estimate in estimates.items()])
            origins = {origin: each[name] for origin, each in evaluation.label_origins.items() if name in each}
            if any(each != section for each in origins.values()):
                show(("By the label's origin", *origins), side_by_side(origins.values(), units_of(name)))
        raters = (*evaluation.raters, *evaluation.rater_means)
        pairs = [(f"{pair.first} and {pair.second} ({pair.on})", pair.images, pair.kappa) for pair in raters]
        show(("Agreement between", "Images", "Quadratic kappa"), [*pairs])
    for difference in evaluations[0].differences:
        title = f"{SECTION_TITLES[difference.section]} ({difference.count})"
        header = (title, f"{difference.predictor} minus {difference.baseline}", "")
        show(header, [(title_of(metric), difference.metrics[metric]) for metric in headline_metrics(difference)])
