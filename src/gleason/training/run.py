"""From manifests to a bundle."""

from collections.abc import Iterable
from pathlib import Path

from gleason.datasets import read_manifests, split_entries, write_manifest
from gleason.errors import UsageError
from gleason.files import StrPath, checksum
from gleason.models import Bundle, load_bundle
from gleason.training.bundling import write_bundle
from gleason.training.learner import Learner
from gleason.training.loop import OnStep, Run, accelerator
from gleason.training.recipe import Recipe, adapting_recipe, load_recipe
from gleason.training.sampling import data_id, load_examples, make_plan


def run_folder(bundle: StrPath) -> Path:
    """Beside the bundle, not in it: the manifests there name patients, and a bundle gets passed around."""
    folder = Path(bundle).resolve()
    return folder.with_name(f"{folder.name}.run")


def train(
    manifests: Iterable[StrPath],
    out: StrPath,
    recipe: Recipe | StrPath | None = None,
    on_step: OnStep = lambda done, total: None,
    *,
    start_from: StrPath | None = None,
) -> Bundle:
    """Train by `recipe` and write the bundle `out`. The same call resumes an interrupted run.

    The default recipe is `compact` or, with the bundle `start_from`, a short and gentle form of that one's own.
    """
    start = None if start_from is None else load_bundle(start_from)
    if start and start.folder.resolve() == Path(out).resolve():
        raise UsageError("the new bundle would overwrite the one it starts from; choose another folder")
    if not isinstance(recipe, Recipe):
        recipe = adapting_recipe(start) if start and recipe is None else load_recipe(recipe or "compact")
    entries = read_manifests(manifests)
    split = split_entries(entries, recipe.validation_share, recipe.test_share, recipe.seed, recipe.split_by)
    identity = checksum(f"{recipe.model_dump_json()} {data_id(entries)} {start and start.checksum}")
    run = Run(run_folder(out), identity, on_step)
    learner = Learner(recipe, run.folder / "features.sqlite", start)
    plan = make_plan(load_examples(split.train, recipe), load_examples(split.validation, recipe), recipe)
    learner.fit(plan, run)

    machine = accelerator()
    if machine.is_main_process:
        for name, part in vars(split).items():
            if part:
                write_manifest(run.folder / f"{name}.csv", part)
        write_bundle(Path(out), learner, plan, split)
    machine.wait_for_everyone()
    return load_bundle(out)
