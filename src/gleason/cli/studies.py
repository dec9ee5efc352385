"""The commands that run the papers' studies."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, Typer

from gleason.cli import options
from gleason.cli.display import Bar, say
from gleason.errors import duration

app = Typer(help="Run one paper's experiments on your data.", no_args_is_help=True)

Names = Annotated[str | None, Option(metavar="A,B,...", help="A subset; by default all of the paper's.")]


@app.command()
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
    from gleason.studies import study_segmentation
    from gleason.training import load_recipe

    chosen = load_recipe(recipe, options.parse_changes(changes))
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
            on_progress=bar.show,
            on_estimate=_say_estimate,
            **subsets,
        )
    _finish(out, smoke)


@app.command()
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
    from gleason.studies import study_classification
    from gleason.training import load_recipe

    chosen = load_recipe(recipe, options.parse_changes(changes))
    subsets = _subsets(backbones=backbones, folds=folds, fold_by=fold_by)
    if folds:
        subsets["folds"] = [int(fold) if fold.isdecimal() else 0 for fold in subsets["folds"]]
    with Bar() as bar:
        study_classification(
            manifests, out, chosen, smoke=smoke, on_progress=bar.show, on_estimate=_say_estimate, **subsets
        )
    _finish(out, smoke)


def _subsets(**lists: str | None) -> dict[str, Any]:
    return {
        key: list(dict.fromkeys(name.strip() for name in text.split(",") if name.strip() not in ("", "none")))
        for key, text in lists.items()
        if text is not None
    }


def _say_estimate(runs: int, finished: int, seconds: float) -> None:

    say(f"{runs} runs, {finished} already finished. The rest will take about {duration(seconds)}.")


def _finish(out: Path, smoke: bool) -> None:
    from gleason.studies.trials import SMOKE_NOTICE

    if smoke:
        say(SMOKE_NOTICE)
    say(f"Report: {out / 'report.html'}")
