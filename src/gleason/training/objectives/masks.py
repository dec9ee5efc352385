"""What a network learns from patches with masks or labels. The batch's targets are described in `PatchFeed`."""

import copy
import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.training.devices import accelerator
from gleason.training.feed import Batch
from gleason.training.networks import Segmenter
from gleason.training.networks.common import Output, resize
from gleason.training.objectives import Objective, losses
from gleason.training.recipe import LossSettings, Recipe

_EASING_SHARE = 0.25
_EPSILON = 1e-7
_SOFTENING = 2  # softer answers also show how a teacher ranks the classes that it rejects
_FEATURE_WEIGHT = 2


def mask_objectives(recipe: Recipe, original: nn.Module | None = None) -> list[Objective]:
    """The objectives that a recipe asks for. `original` is the network as it was, if it is being adapted."""
    objectives: list[Objective] = [MatchLabels(recipe.objective)]
    if recipe.objective.consistency:
        objectives.append(AgreeAcrossViews(recipe.objective.consistency))
    if recipe.cribriform:
        objectives.append(FindCribriform())
    if original is not None:
        objectives.append(KeepPatterns(original))
    return objectives


def by_pixel(logits: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
    """A network's logits at the resolution of the batch's labels, and those labels, both as (pixels, classes)."""
    outputs, allowed = _beside(logits, batch.targets["allowed"])
    return losses.of_classes(outputs, allowed.shape[1]), allowed


def _beside(logits: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
    return resize(logits.float(), targets.shape[1:3]).permute(0, 2, 3, 1).flatten(0, 2), targets.flatten(0, 2)


class MatchLabels(Objective):
    """Each pixel must get a class that its label allows. Includes any loss that the network computes itself."""

    def __init__(self, settings: LossSettings) -> None:
        self._settings = settings

    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        logits, allowed = by_pixel(output.logits, batch)
        # A head start for benign, which the network must learn to make up for.
        logits = torch.column_stack([logits[:, 0] + math.log(self._settings.miss_cost), logits[:, 1:]])
        allowed = losses.allow_label_noise(logits, allowed, self._settings.label_noise)
        return losses.LOSSES[self._settings.loss](logits, allowed) + output.auxiliary_loss

    def hits(self, output: Output, batch: Batch) -> Tensor:
        logits, allowed = by_pixel(output.logits, batch)
        return torch.stack([allowed.gather(1, logits.argmax(1, keepdim=True)).sum(), allowed.any(dim=1).sum()])


class FindCribriform(Objective):
    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        return losses.cribriform_loss(*_beside(output.logits, batch.targets["cribriform"]))


class AgreeAcrossViews(Objective):
    """Two views of the same tissue, placed and stained differently, must get the same answer.

    Labels are coarse, but a tissue's class certainly does not depend on how it lies or which lab stained it.
    """

    def __init__(self, weight: float) -> None:
        self._weight = weight

    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        """The Jensen-Shannon divergence of the views, which alternate in the batch, over the tissue that both show."""
        if "counterparts" not in batch.targets:  # validation patches have one view
            return torch.zeros_like(progress)
        counterparts = batch.targets["counterparts"].flatten(1)
        logits, allowed = by_pixel(output.logits, batch)
        by_view = (len(counterparts), 2, counterparts.shape[1])
        probabilities, labelled = logits.softmax(1).unflatten(0, by_view), allowed.any(dim=1).unflatten(0, by_view)

        first = probabilities[:, 0]
        second = probabilities[:, 1].gather(1, counterparts.clamp(min=0)[..., None].expand_as(first))
        shared = (counterparts >= 0) & labelled[:, 0] & labelled[:, 1].gather(1, counterparts.clamp(min=0))
        views = torch.stack([first, second]) + _EPSILON
        divergence = (views * (views.log() - views.mean(dim=0).log())).sum(dim=3).mean(dim=0)
        # Eased in, since a network that knows nothing yet can agree with itself on anything.
        weight = self._weight * (progress / _EASING_SHARE).clamp(max=1)
        return weight * (divergence * shared).sum() / shared.sum().clamp(min=1)


class Teacher:
    """A copy of a network as it is now, which is asked for its answers and never learns."""

    def __init__(self, network: nn.Module) -> None:
        self._machine = accelerator()
        self._network = copy.deepcopy(network).to(self._machine.device).eval().requires_grad_(False)

    def __call__(self, *inputs: object) -> Any:
        with self._machine.autocast():
            return self._network(*inputs)


class KeepPatterns(Objective):
    """On cancer whose label names no pattern, the patterns must stay those of the `original` network.

    Nothing else holds them there, and adapting to such labels would turn pattern 3 into 4.
    """

    def __init__(self, original: nn.Module) -> None:
        self._original = Teacher(original)

    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        now, allowed = by_pixel(output.logits, batch)
        if allowed.is_cpu and allowed.sum(dim=1).max() < 2:  # spares a pass; on a GPU, asking would cost more
            return torch.zeros_like(progress)
        before, _ = by_pixel(self._original(*batch.inputs).logits, batch)
        drift = losses.divergence(losses.only_allowed(now, allowed), losses.only_allowed(before, allowed))
        return losses.mean_over_labelled(drift, allowed)


class FindCancerInOutlines(Objective):
    """What is labelled benign is benign. In a coarse mask's cancer, only what is never labelled benign is cancer.

    It is for the decoder of `network` alone, whose patterns stay as they are.
    """

    def __init__(self, network: Segmenter) -> None:
        self._original, self._shallowest = Teacher(network.decoder), network.shallowest

    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        logits, allowed = by_pixel(output.logits, batch)
        benign = logits.softmax(dim=1)[:, 0]
        is_coarse = batch.targets["is_coarse"].repeat_interleave(len(logits) // len(output.logits))
        misfit = torch.where(allowed[:, 0], -(benign + _EPSILON).log(), losses.cancer_label_loss(1 - benign, is_coarse))
        before = self._original(output.maps[self._shallowest :])
        drift = losses.divergence(output.logits[:, 1:], before[:, 1:])
        return losses.mean_over_labelled(misfit, allowed) + drift.mean()


class MatchTeacher(Objective):
    """A pruned network must give the teacher's probabilities and features, on glass and unlabelled tissue too."""

    def __init__(self, teacher: Segmenter, student: Segmenter) -> None:
        self._teacher, self._student = Teacher(teacher), student

    def loss(self, output: Output, batch: Batch, progress: Tensor) -> Tensor:
        wanted = self._teacher(*batch.inputs)
        features = wanted.maps[-1].index_select(1, self._student.get_buffer("teacher_channels")).float()
        feature_error = functional.mse_loss(output.maps[-1].float(), features) / features.var()
        divergence = losses.divergence(output.logits / _SOFTENING, wanted.logits / _SOFTENING).mean()
        return _SOFTENING**2 * divergence + _FEATURE_WEIGHT * feature_error
