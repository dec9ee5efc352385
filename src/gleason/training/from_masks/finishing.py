"""Two short stages that may follow the training of a segmentation network: pruning it, and tuning its decoder."""

import copy
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.training.devices import accelerator
from gleason.training.feed import Batch, Objective, chunks
from gleason.training.from_masks.loading import PatchFeed
from gleason.training.from_masks.objectives import by_pixel
from gleason.training.from_masks.pruning import prune
from gleason.training.from_masks.sampling import JoinedEpochs, Plan
from gleason.training.loop import Run, fit
from gleason.training.losses import mean_over_labelled
from gleason.training.networks import Output, Segmenter
from gleason.training.recipe import Optimisation, Recipe

_TUNING = Optimisation(learning_rate=1e-3, epochs=1, batch=32)
_DISTILLING = Optimisation(learning_rate=8e-4, weight_decay=0.01, epochs=1, batch=16)
_BENIGN_IN_OUTLINES = 0.5  # the chance that benign tissue in a mask is labelled cancer
_PRUNING_PIXELS = 2_500_000
_TEMPERATURE = 2  # softer answers also show how the teacher ranks the classes that it rejects
_FEATURE_WEIGHT = 2
_EPSILON = 1e-6


def tune_decoder(network: Segmenter, plan: Plan, recipe: Recipe, run: Run) -> None:
    """Teach the decoder alone that the stroma and benign glands inside a coarse outline are not cancer."""
    schedule = _TUNING.model_copy(update={"micro_batch": recipe.optimisation.micro_batch})
    patches = JoinedEpochs([], plan, recipe.optimisation.decoder_steps * schedule.batch, with_pasting=False)
    feed = PatchFeed(patches, recipe.changed(consistency=0), network.input_size)
    objective = _FindCancerInOutlines(copy.deepcopy(network))
    network.encoder.requires_grad_(False).zero_grad()  # the optimiser would decay any weight that has a gradient
    fit(_WithFixedBatchNorm(network), feed, [objective], schedule, run.later_stage("Tuning the decoder", "decoder"))
    network.encoder.requires_grad_(True)


def distil(teacher: Segmenter, plan: Plan, recipe: Recipe, run: Run) -> Segmenter:
    """A network of the recipe's width, which is pruned from `teacher` and then learns to imitate it."""
    recipe = recipe.changed(pretrained=False, consistency=0)
    schedule = _DISTILLING.model_copy(update={"micro_batch": recipe.optimisation.micro_batch})
    patches = JoinedEpochs([], plan, recipe.optimisation.distilling_steps * schedule.batch)
    feed = PatchFeed(patches, recipe, teacher.input_size)
    torch.manual_seed(recipe.seed)
    sample = patches.epoch(0)[: max(2, _PRUNING_PIXELS // teacher.input_size**2)]
    batches = chunks(sample, min(schedule.batch, schedule.micro_batch))
    narrow = Segmenter(recipe)
    kept = prune(teacher, narrow, [feed.augment(feed.read(batch)).inputs[0] for batch in batches])
    student = _WithFixedBatchNorm(narrow)
    student.register_buffer("teacher_channels", kept)  # so that a checkpoint, and every process, has the same
    fit(
        student,
        feed,
        [_MatchTeacher(teacher, student)],
        schedule,
        run.later_stage("Teaching the pruned network", "pruned"),
    )
    return narrow


class _WithFixedBatchNorm(nn.Module):
    """A network that trains as it grades. It is close to its goal, so a batch's own statistics would only add noise."""

    def __init__(self, network: Segmenter) -> None:
        super().__init__()
        self.network = network

    def forward(self, pixels: Tensor) -> Output:
        output: Output = self.network(pixels)
        return output

    def train(self, mode: bool = True) -> Self:
        return super().train(False)


class _Imitating(Objective):
    """An objective that asks another network, which does not learn."""

    def __init__(self, teacher: Segmenter) -> None:
        self._machine = accelerator()
        self._teacher = teacher.to(self._machine.device).eval().requires_grad_(False)

    def taught(self, batch: Batch) -> Output:
        with self._machine.autocast():
            output: Output = self._teacher(*batch.inputs)
        return output


class _FindCancerInOutlines(_Imitating):
    """What is labelled benign is benign. In a coarse mask's cancer, only what is never labelled benign is cancer.

    This is the likelihood by which a head learns from scores. The patterns stay those of the teacher.
    """

    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        logits, allowed = by_pixel(output.logits, batch)
        benign = logits.softmax(dim=1)[:, 0]
        is_coarse = batch.targets["is_coarse"].repeat_interleave(len(logits) // len(output.logits))
        likelihood = torch.where(allowed[:, 0], benign, 1 - benign + _BENIGN_IN_OUTLINES * is_coarse * benign)
        patterns = _divergence(output.logits[:, 1:], self.taught(batch).logits[:, 1:])
        return mean_over_labelled(-(likelihood + _EPSILON).log(), allowed) + patterns


class _MatchTeacher(_Imitating):
    """The student must give the teacher's probabilities and features, on glass and unlabelled tissue too."""

    def __init__(self, teacher: Segmenter, student: nn.Module) -> None:
        super().__init__(teacher)
        self._student = student

    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        wanted = self.taught(batch)
        features = wanted.features.index_select(1, self._student.get_buffer("teacher_channels")).float()
        feature_error = functional.mse_loss(output.features.float(), features) / features.var()
        divergence = _divergence(output.logits / _TEMPERATURE, wanted.logits / _TEMPERATURE)
        return _TEMPERATURE**2 * divergence + _FEATURE_WEIGHT * feature_error


def _divergence(logits: Tensor, wanted: Tensor) -> Tensor:
    """The mean Kullback-Leibler divergence over the cells of two maps of logits."""
    own, target = logits.float().log_softmax(dim=1), wanted.float().log_softmax(dim=1)
    return functional.kl_div(own, target, reduction="none", log_target=True).sum(dim=1).mean()
