"""The commands for importing data, training, evaluating and running the papers' studies."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Exit, Option, Typer

from gleason.cli import options
from gleason.errors import UsageError

if TYPE_CHECKING:
    from gleason.cli.display import Bar
    from gleason.studies import Listener

study = Typer(help="Run one paper's experiments on your data.", no_args_is_help=True)

Names = Annotated[str | None, Option(metavar="A,B,...", help="A subset; by default all of the paper's.")]


def import_(
    kind: Annotated[Literal["panda", "sicapv2", "zurich", "gleason2019", "folders"], Argument()],
    folder: Annotated[Path, Argument(help="The data set as downloaded and unpacked.")],
    manifest: Annotated[Path, Option("--out", "-o", help="The manifest to write.")],
    mpp: Annotated[float | None, Option(help="µm per pixel, in place of the data set's usual scale.")] = None,
    class_map: Annotated[str, Option(help="Other meanings for mask values, as in '0=ignore | 6=ignore'.")] = "",
) -> None:
    """Turn a public data set, or a folder per class, into a manifest."""
    from gleason.cli.display import say
    from gleason.datasets.public import import_dataset

    imported = import_dataset(kind, folder, manifest, mpp=mpp, class_map=class_map)
    say(f"Wrote {manifest}: {len(imported.entries)} images.")
    for what, names in imported.missing.items():
        say(f"{len(names)} {what}: {', '.join(names[:3])}{', ...' if len(names) > 3 else ''}")


def train(
    manifests: options.Manifests,
    out: Annotated[Path, Option("--out", "-o", metavar="BUNDLE", help="The bundle to write.")],
    recipe: Annotated[
        str | None, Option(metavar="NAME|FILE", help="A named recipe or a file; by default, compact.")
    ] = None,
    start_from: Annotated[
        str | None, Option("--from", metavar="BUNDLE", help="Adapt this bundle; `default` is the built-in one.")
    ] = None,
    changes: options.Changes = None,
) -> None:
    """Train a model and write it as a bundle. A rerun resumes."""
    from gleason.cli.display import Bar, print_table, say
    from gleason.models import load_bundle
    from gleason.training import adapting_recipe, load_recipe, run_folder, train

    if start_from and not recipe:
        chosen = adapting_recipe(load_bundle(start_from)).changed(**_parse_changes(changes))
    else:
        chosen = load_recipe(recipe or "compact", _parse_changes(changes))
    with Bar() as bar:
        bundle = train(manifests, out, chosen, bar.show, start_from=start_from)
    print_table(("", ""), bundle.facts().items())
    metrics: dict[str, Any] = bundle.card.metrics
    for figures in ({"Cross-validated": "cross_validation"}, {"Before": "test_before", "Now": "test"}):
        _print_figures({title: metrics[key] for title, key in figures.items() if key in metrics})
    for warning in dict.fromkeys([*metrics.get("cross_validation_warnings", ()), *metrics.get("test_warnings", ())]):
        say(warning)
    say(f"\nWrote {out}. Its curves, reports, checkpoint and lists of images are in {run_folder(out)}.")


def _print_figures(columns: dict[str, dict[str, Any]]) -> None:
    """Each column is a set of sections, as a card holds them. The last says which are shown."""
    from gleason.cli.display import print_table, say
    from gleason.evaluation.sections import Section
    from gleason.evaluation.tables import SECTION_TITLES, headline_metrics, title_of

    for name in next(reversed(columns.values()), ()):
        sections = {title: Section(**found[name]) for title, found in columns.items() if name in found}
        last = list(sections.values())[-1]
        rows = (
            (title_of(metric), *(each.metrics[metric] for each in sections.values()))
            for metric in headline_metrics(last)
        )
        say("")
        print_table((f"{SECTION_TITLES[name]} ({last.count} held out)", *sections), rows)


def evaluate(
    manifest: Annotated[Path, Argument(help="A table of images with their masks, labels or scores.")],
    out: options.Out,
    model: options.Model = None,
    predictions: Annotated[Path | None, Option(help="Judge this table of predictions instead of a model.")] = None,
    columns: Annotated[
        tuple[str, str] | None,
        Option(metavar="TRUTH PREDICTED", help="Compare two of the table's own columns instead."),
    ] = None,
    specimen: Annotated[Literal["biopsy", "resection", "tma-core"], Option(help="What the images show.")] = "biopsy",
    rule: options.Rule = "isup",
    cleanup_um: options.Cleanup = 0,
) -> None:
    """Measure a model, or anyone's predictions, against the truth."""
    from gleason.cli.display import Bar, print_table, say
    from gleason.evaluation import evaluate, evaluate_columns
    from gleason.evaluation.tables import SECTION_TITLES, headline_metrics, title_of
    from gleason.results import Settings

    if sum(choice is not None for choice in (model, predictions, columns)) > 1:
        raise UsageError("choose one of --model, --predictions and --columns")
    if columns:
        found = evaluate_columns(manifest, out, *columns)
    else:
        with Bar() as bar:
            found = evaluate(
                manifest,
                out,
                model=model,
                predictions=predictions,
                settings=Settings.checked(specimen, rule, cleanup_um),
                on_image=lambda done, total: bar.show("Evaluating", done, total),
            )
    for name, section in found.sections.items():
        rows = ((title_of(metric), section.metrics[metric]) for metric in headline_metrics(section))
        print_table((f"{SECTION_TITLES[name]} ({section.count})", "Value (95% interval)"), rows)
        say("")
    for line in (*found.warnings, *(f"{image}: {cause}" for image, cause in list(found.failures.items())[:10])):
        say(line)
    say(f"Report: {out / 'report.html'}")
    if found.failures:
        raise Exit(1)


@study.command()
def segmentation(
    manifests: options.Manifests,
    out: options.Out,
    recipe: options.Recipe = "segmentation-paper",
    changes: options.Changes = None,
    backbones: Names = None,
    decoders: Names = None,
    losses: Names = None,
    ablations: Annotated[str | None, Option(metavar="A,B", help="no-dilation, no-decomposition, or none.")] = None,
    seeds: Annotated[int, Option(min=1, help="Runs of each configuration.")] = 3,
    one_at_a_time: Annotated[bool, Option("--one-at-a-time", help="Vary one thing from the recipe at a time.")] = False,
    rule: options.Rule = "max",
    smoke: options.Smoke = False,
) -> None:
    """Compare backbones, decoders and losses: the paper's Tables 1 to 4."""
    from gleason.cli.display import Bar
    from gleason.studies import study_segmentation
    from gleason.training import load_recipe

    chosen = load_recipe(recipe, _parse_changes(changes))
    subsets = _subsets(backbones=backbones, decoders=decoders, losses=losses, ablations=ablations)
    with Bar() as bar:
        study_segmentation(
            manifests,
            out,
            chosen,
            seeds=seeds,
            one_at_a_time=one_at_a_time,
            rule=rule,
            smoke=smoke,
            listener=_listener(bar),
            **subsets,
        )
    _finish(out, smoke)


@study.command()
def classification(
    manifests: options.Manifests,
    out: options.Out,
    recipe: options.Recipe = "classification-paper",
    changes: options.Changes = None,
    backbones: Names = None,
    folds: Annotated[str | None, Option(metavar="1,2,...", help="A subset of the five.")] = None,
    fold_by: Annotated[
        str, Option(help="patient; or patch, which leaks, to show that; or both, with a comma.")
    ] = "patient",
    smoke: options.Smoke = False,
) -> None:
    """Cross-validate pretrained classifiers: the paper's Table 3 and figures."""
    from gleason.cli.display import Bar
    from gleason.studies import study_classification
    from gleason.training import load_recipe

    chosen = load_recipe(recipe, _parse_changes(changes))
    subsets = _subsets(backbones=backbones, folds=folds, fold_by=fold_by)
    if folds:
        subsets["folds"] = [int(fold) if fold.isdecimal() else 0 for fold in subsets["folds"]]
    with Bar() as bar:
        study_classification(manifests, out, chosen, smoke=smoke, listener=_listener(bar), **subsets)
    _finish(out, smoke)


def _parse_changes(changes: list[str] | None) -> dict[str, object]:
    """Values stay text for the recipe to convert, but for lists and null, which are JSON."""
    parsed: dict[str, object] = {}
    for change in changes or []:
        key, equals, value = change.partition("=")
        try:
            if not equals:
                raise ValueError("it has no =")
            parsed[key.strip()] = json.loads(value) if value.startswith("[") or value == "null" else value
        except ValueError as error:
            raise UsageError(f"--set {change} is not of the form KEY=VALUE: {error}") from error
    return parsed


def _subsets(**lists: str | None) -> dict[str, Any]:
    return {
        key: list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip() not in ("", "none")))
        for key, text in lists.items()
        if text is not None
    }


def _listener(bar: "Bar") -> "Listener":
    from gleason.cli.display import duration, say
    from gleason.studies import Listener

    def estimated(runs: int, finished: int, seconds: float) -> None:
        say(f"{runs} runs, {finished} already finished. The rest will take about {duration(seconds)}.")

    return Listener(estimated, bar.show)


def _finish(out: Path, smoke: bool) -> None:
    from gleason.cli.display import say
    from gleason.studies.runner import SMOKE_NOTICE

    if smoke:
        say(SMOKE_NOTICE)
    say(f"Report: {out / 'report.html'}")
