"""Training a whole network on pixels whose classes are known."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from gleason.datasets import Entry, Split
from gleason.errors import UsageError
from gleason.files import checksum
from gleason.labels import BENIGN
from gleason.models import Bundle
from gleason.training.from_masks.examples import Example, load_examples
from gleason.training.from_masks.network import TrainedNetwork, train_network
from gleason.training.from_masks.sampling import make_plan
from gleason.training.held_out import OnStage
from gleason.training.loop import Run
from gleason.training.method import Method
from gleason.training.recipe import Recipe


class FromMasks(Method):
    def __init__(
        self, entries: Sequence[Entry], recipe: Recipe, start: Bundle | None, folder: Path, on_progress: OnStage
    ) -> None:
        self.entries, self.recipe, self.start = entries, recipe, start
        self.feature_store = folder / "features.sqlite"
        examples = load_examples(entries, recipe, partial(on_progress, "Reading labels"))
        self._examples = {example.entry: example for example in examples}
        rows = [replace(entry, image=Path(), masks=()) for entry in entries]  # wherever their files are kept
        self.data_id = checksum(f"{rows} {[example.fingerprint for example in examples]}")

    def examples_of(self, entries: Sequence[Entry]) -> list[Example]:
        """Of those that have labelled tissue."""
        return [self._examples[entry] for entry in entries if entry in self._examples]

    def fit(self, split: Split, run: Run) -> TrainedNetwork:
        train = self.examples_of(split.train)
        _require_both_kinds(train)
        # After cross-validation, the last network trains on everything and is only watched on that.
        plan = make_plan(train, self.examples_of(split.validation or split.train), self.recipe)
        return train_network(plan, self.recipe, run, self.feature_store, self.start)


def _require_both_kinds(examples: Sequence[Example]) -> None:
    """A network that is shown one kind of tissue learns to call everything that."""
    values = {value for example in examples for value in example.areas}
    if values and BENIGN not in values:
        raise UsageError(
            "no training image has tissue labelled benign; outline some or, if every cancer is outlined, put "
            "background=benign in the manifest's class_map column"
        )
    if values == {BENIGN}:
        raise UsageError("no training image has tissue labelled cancer; a score alone needs a mask to train on")
