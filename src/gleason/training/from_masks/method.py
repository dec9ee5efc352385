"""Training a whole network on pixels whose classes are known."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path

import torch
from torch import Tensor

from gleason.datasets import Entry, Split
from gleason.models import Bundle, Model
from gleason.training.from_masks.bundling import export_network, write_bundle
from gleason.training.from_masks.examples import data_id, load_examples, require_both_kinds
from gleason.training.from_masks.learner import Learner
from gleason.training.from_masks.sampling import Plan, make_plan
from gleason.training.held_out import OnStage
from gleason.training.loop import Run
from gleason.training.losses import fit_temperature
from gleason.training.method import Exported, Method, Metrics
from gleason.training.recipe import Recipe


@dataclass(frozen=True, eq=False)
class _Trained:
    learner: Learner
    plan: Plan

    @cached_property
    def held_out_logits(self) -> tuple[Tensor, Tensor]:
        return self.learner.logits(self.plan.validation)


class FromPixels(Method[_Trained]):
    def __init__(
        self, entries: Sequence[Entry], recipe: Recipe, start: Bundle | None, folder: Path, on_progress: OnStage
    ) -> None:
        self.entries, self.data_id = entries, data_id(entries)
        self.recipe, self.start, self.folder, self.on_progress = recipe, start, folder, on_progress

    def fit(self, split: Split, run: Run) -> _Trained:
        learner = Learner(self.recipe, self.folder / "features.sqlite", self.start)
        train, validation = (
            load_examples(part, self.recipe, self.folder / "labels", partial(self.on_progress, "Reading labels"))
            for part in (split.train, split.validation)
        )
        require_both_kinds(train)
        # After cross-validation, the last network trains on everything and is only watched on that.
        plan = make_plan(train, validation if split.validation else train, self.recipe)
        learner.fit(plan, run)
        return _Trained(learner, plan)

    def export(self, network: _Trained, judges: Sequence[_Trained]) -> Exported:
        logits, allowed = (torch.cat(part) for part in zip(*(each.held_out_logits for each in judges), strict=True))
        temperature = fit_temperature(logits, allowed, self.recipe.objective.label_noise)
        export = export_network(network.learner, network.plan, temperature)

        def save(folder: Path, model: Model, metrics: Metrics, seen: Sequence[Entry]) -> None:
            write_bundle(folder, network.learner, replace(export, model=model, metrics=metrics), seen)

        return Exported(export.model, export.metrics, save)
