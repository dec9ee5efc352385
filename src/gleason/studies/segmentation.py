"""The segmentation paper's experiments: backbones, decoders and losses, over several seeds."""

import itertools
from collections.abc import Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple, get_args

from gleason.datasets import Entry, parted_twins, split_entries
from gleason.errors import SlideError, UsageError
from gleason.evaluation.observations import UNKNOWN_PATTERN, observe
from gleason.evaluation.summary import summarise
from gleason.files import StrPath
from gleason.report.document import Document
from gleason.results import Settings
from gleason.scoring import Rule
from gleason.studies.trials import (
    SMOKE_CHANGES,
    OnEstimate,
    Study,
    Trial,
    TrialResult,
    curve_charts,
    recipe_for,
    spread,
)
from gleason.threads import OnStage
from gleason.training.from_masks.network import TrainedNetwork
from gleason.training.from_masks.sampling import list_patches, make_plan
from gleason.training.recipe import Decoder, Loss, Recipe

BACKBONES = ("drn", "mobilenet", "vgg16", "resnet50")
DECODERS: tuple[str, ...] = get_args(Decoder)
LOSSES: tuple[str, ...] = get_args(Loss)
ABLATIONS: dict[str, dict[str, object]] = {
    "no-dilation": {"dilated": False},
    "no-decomposition": {"decomposition": "none"},
}

_PICTURES = 4
_SMOKE = SMOKE_CHANGES | {"patch": 96, "mpp": 4.0}


class Setup(NamedTuple):
    backbone: str
    decoder: str
    loss: str
    ablation: str = ""

    def applied_to(self, recipe: Recipe) -> Recipe:
        ablation = ABLATIONS.get(self.ablation, {})
        return recipe.changed(backbone=self.backbone, decoder=self.decoder, loss=self.loss, **ablation)


def study_segmentation(
    manifests: Iterable[StrPath],
    out: StrPath,
    recipe: Recipe | StrPath = "segmentation-paper",
    *,
    backbones: Sequence[str] = BACKBONES,
    decoders: Sequence[str] = DECODERS,
    losses: Sequence[str] = LOSSES,
    ablations: Sequence[str] = tuple(ABLATIONS),
    seeds: int = 3,
    one_at_a_time: bool = False,
    rule: Rule = "max",
    smoke: bool = False,
    on_progress: OnStage = lambda stage, done, total: None,
    on_estimate: OnEstimate = lambda trials, finished, seconds: None,
) -> None:
    """Train and test the grid, and write `results.csv` and `report.html`. The same call resumes a study."""
    study, recipe = Study(Path(out), smoke, on_progress, on_estimate), recipe_for("segmentation", recipe)
    if unknown := set(ablations) - set(ABLATIONS):
        raise UsageError(f"{', '.join(unknown)} is not one of the ablations {', '.join(ABLATIONS)}")
    recipe = recipe.changed(margin=0, test_share=recipe.split.test_share or 0.2, **(_SMOKE if smoke else {}))
    ablations = [name for name in ablations if recipe.changed(**ABLATIONS[name]) != recipe]  # or it shows nothing
    base, setups = _grid(recipe, backbones, decoders, losses, ablations, one_at_a_time)
    seeds = 1 if smoke else seeds
    recipes = {setup: setup.applied_to(recipe) for setup in setups}

    data, shares = study.read(manifests, recipe), recipe.split
    split = split_entries(data.entries, shares.validation_share, shares.test_share, recipe.seed, shares.split_by)
    train, validation, test = map(data.examples_of, (split.train, split.validation, split.test))
    tested = [entry for entry in split.test if entry.has_pixel_truth or entry.score][: 2 if smoke else None]
    judge = partial(_test, tested, Settings(rule=rule))
    tested_patches = len(list_patches(test, recipe.changed(patches_per_image=None)))
    trials = {}
    for seed in range(recipe.seed, recipe.seed + seeds):
        plan = make_plan(train, validation, recipe.changed(seed=seed))
        for setup in setups:
            columns = {**setup._asdict(), "seed": seed}
            trials[Trial(columns, recipes[setup].changed(seed=seed), plan, judge, tested_patches)] = setup
    results = study.run(list(trials), data, f"{recipe.seed} {rule}")

    document = study.new_report("Segmentation study")
    document.text(
        f"Recipe {recipe.name}, split by {recipe.split.split_by}: {len(train)} images for training, "
        f"{len(validation)} for validation and {len(tested)} for testing. Figures are on the test images, as mean ± "
        f"standard deviation over {seeds} seeds on one split. Slides are graded by the {rule} rule."
    )
    for warning in parted_twins(split):
        document.warning(warning)
    runs = {setup: [results[trial] for trial in trials if trials[trial] == setup] for setup in setups}
    _add_tables(document, runs, base)
    _add_figures(document, runs, base, recipe)
    study.write(results, document)


def _grid(
    recipe: Recipe,
    backbones: Sequence[str],
    decoders: Sequence[str],
    losses: Sequence[str],
    ablations: Sequence[str],
    one_at_a_time: bool,
) -> tuple[Setup, list[Setup]]:
    """The setup that the others vary from, and all of them. As in the paper, backbones and decoders vary apart."""
    if not (backbones and decoders and losses):
        raise UsageError("a study needs at least one backbone, one decoder and one loss")
    choices = (
        (recipe.network.backbone, backbones),
        (recipe.network.decoder, decoders),
        (recipe.objective.loss, losses),
    )
    base = Setup(*(own if own in listed else listed[0] for own, listed in choices))
    networks = [base._replace(backbone=name) for name in backbones] + [base._replace(decoder=name) for name in decoders]
    crossed = itertools.product([base] if one_at_a_time else networks, losses)
    setups = [base, *(network._replace(loss=loss) for network, loss in crossed), *networks]
    if (base.backbone, base.decoder) == ("drn", "paper"):
        setups += [base._replace(ablation=name) for name in ablations]
    return base, list(dict.fromkeys(setups))


def _test(test: Sequence[Entry], settings: Settings, trained: TrainedNetwork) -> TrialResult:
    model = trained.model()
    observations = [observe(entry, model, settings) for entry in test]
    if all(each.failure for each in observations):
        raise SlideError(f"no test image could be graded: {observations[0].failure}")
    # Chosen by their truth alone, so that every run shows the same images: those with most kinds of cancer.
    shown = sorted(
        (each for each in observations if each.pixels is not None),
        key=lambda each: 0 if each.pixels is None else -each.pixels[1:].any(axis=1).sum(),
    )
    pictures = {each.entry.image.name: each.pictures for each in shown[:_PICTURES]}
    sections = summarise(observations, trained.recipe.labels, resamples=0)
    if "pixels" in sections:  # the few whole-image labels would only lend their names to its metrics
        sections.pop("patches", None)
    return TrialResult(curves=trained.curves, sections=sections, pictures=pictures)


def _add_tables(document: Document, runs: dict[Setup, list[TrialResult]], base: Setup) -> None:
    def cell(metric: str, section: str = "pixels", **changes: str) -> str:
        return spread(run.figure(section, metric) for run in runs.get(base._replace(**changes), []))

    backbones, decoders, losses, ablations = (list(dict.fromkeys(column)) for column in zip(*runs, strict=True))
    document.heading("Extracting Gleason tissue")
    document.table(
        "Table 1. Mean Dice by backbone and loss",
        ("Backbone", *losses),
        ((name, *(cell("mean_dice", backbone=name, loss=loss) for loss in losses)) for name in backbones),
    )
    document.table(
        f"Table 2. Mean IoU by loss, with the {base.backbone} backbone",
        ("Measure", *losses),
        [("Mean IoU", *(cell("mean_iou", loss=loss) for loss in losses))],
    )
    document.table(
        f"Table 3. Mean IoU by loss and decoder, with the {base.backbone} backbone",
        ("Loss", *decoders),
        ((loss, *(cell("mean_iou", loss=loss, decoder=name) for name in decoders)) for loss in losses),
    )
    if len(ablations) > 1:
        metrics = ("mean_dice", "mean_iou", "dice_cancer")
        document.table(
            "With parts of the network taken out",
            ("Network", "Mean Dice", "Mean IoU", "Cancer Dice"),
            ((name or "complete", *(cell(metric, ablation=name) for metric in metrics)) for name in ablations),
        )
    document.heading("Grading slides")
    document.table(
        f"Table 4. Grading by decoder, with the {base.loss} loss. A dash marks what the test slides do not define",
        ("Grade Group", "Measure", *decoders),
        (
            (group, kind.upper(), *(cell(f"{kind}_group_{group}", "grade_groups", decoder=name) for name in decoders))
            for group in range(1, 6)
            for kind in ("tpr", "ppv", "f1")
        ),
    )


def _add_figures(document: Document, runs: dict[Setup, list[TrialResult]], base: Setup, recipe: Recipe) -> None:
    document.heading("Figure 3. Images, their truth and the extracted tissue")
    document.legend((*recipe.labels.classes, UNKNOWN_PATTERN))
    for name, pictures in runs[base][0].pictures.items():
        document.pictures(name, dict(zip(("Image", "Truth", "Prediction"), pictures, strict=True)))
    document.heading("Training curves")
    by_loss = {setup.loss: each for setup, each in runs.items() if setup._replace(loss=base.loss) == base}
    document.text(f"The {base.backbone} backbone and {base.decoder} decoder, by loss.")
    document.charts(curve_charts(by_loss, "accuracy"))
