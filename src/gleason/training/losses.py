"""The segmentation paper's losses.

Each takes `logits` and `allowed`, both (pixels, classes). A pixel allows one class, or several where its
label is vague, as for cancer of unknown pattern.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from gleason.training.networks.common import resize
from gleason.training.recipe import Loss

_WEIGHTS = (0.2, 0.2, 0.6)  # cross-entropy, Dice, focal Tversky
_FALSE_POSITIVE, _FALSE_NEGATIVE, _GAMMA = 0.7, 0.3, 0.75
_EPSILON = 1e-6
_OVER_PIXELS, _OVER_CLASSES = 0, 1


def cross_entropy(logits: Tensor, allowed: Tensor) -> Tensor:
    return (logits.logsumexp(1) - logits.masked_fill(~allowed, -torch.inf).logsumexp(1)).mean()


def dice(logits: Tensor, allowed: Tensor, summed: int = _OVER_PIXELS) -> Tensor:
    predicted, truth = _predicted_and_truth(logits, allowed)
    overlap = 2 * (truth * predicted).sum(summed)
    return (1 - (overlap + _EPSILON) / ((truth**2 + predicted**2).sum(summed) + _EPSILON)).mean()


def focal_tversky(logits: Tensor, allowed: Tensor, summed: int = _OVER_PIXELS) -> Tensor:
    predicted, truth = _predicted_and_truth(logits, allowed)
    hits = (truth * predicted).sum(summed) + _EPSILON
    false_positives = ((1 - truth) * predicted).sum(summed)
    false_negatives = (truth * (1 - predicted)).sum(summed)
    index = hits / (hits + _FALSE_POSITIVE * false_positives + _FALSE_NEGATIVE * false_negatives)
    return ((1 - index).clamp(min=0) ** (1 / _GAMMA)).mean()


def hybrid(logits: Tensor, allowed: Tensor, summed: int = _OVER_PIXELS) -> Tensor:
    parts = (cross_entropy(logits, allowed), dice(logits, allowed, summed), focal_tversky(logits, allowed, summed))
    return torch.stack([weight * part for weight, part in zip(_WEIGHTS, parts, strict=True)]).sum()


def hybrid_printed(logits: Tensor, allowed: Tensor) -> Tensor:
    """Equations 3 and 4 as printed sum over the classes of one pixel, where the betas cancel."""
    return hybrid(logits, allowed, _OVER_CLASSES)


def _predicted_and_truth(logits: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """A vague label is shared among its classes as the network itself shares it, so it favours none of them."""
    return logits.softmax(1), logits.detach().masked_fill(~allowed, -torch.inf).softmax(1)


LOSSES: dict[Loss, Callable[[Tensor, Tensor], Tensor]] = {
    "cross-entropy": cross_entropy,
    "dice": dice,
    "focal-tversky": focal_tversky,
    "hybrid": hybrid,
    "hybrid-printed": hybrid_printed,
}


def labelled_pixels(logits: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """From a network's logits and (batch, rows, columns, classes) labels to what the losses take."""
    labelled = allowed.any(dim=-1)
    return resize(logits.float(), allowed.shape[1:3]).permute(0, 2, 3, 1)[labelled], allowed[labelled]


def forgiving(logits: Tensor, allowed: Tensor, share: float) -> Tensor:
    """Also allow benign for those cancer pixels, up to `share` of them, that the network finds most benign.

    A coarse outline takes in stroma. Made to call that cancer, a network can only learn which lab stained it.
    """
    benign = logits.detach().softmax(1)[:, 0] * ~allowed[:, 0]
    doubted = benign.topk(int(share * (~allowed[:, 0]).sum())).indices
    allowed = allowed.clone()
    allowed[doubted[benign[doubted] > 0.5], 0] = True
    return allowed


def compute_loss(name: Loss, logits: Tensor, allowed: Tensor, label_noise: float = 0, miss_cost: float = 1) -> Tensor:
    """The loss over labelled pixels; zero, with zero gradients, if there are none."""
    logits, allowed = labelled_pixels(logits, allowed)
    logits[:, 0] += math.log(miss_cost)  # a head start for benign, which the network must learn to make up for
    return LOSSES[name](logits, forgiving(logits, allowed, label_noise)) if len(logits) else logits.sum()


def pattern_drift(logits: Tensor, original: Tensor, allowed: Tensor) -> Tensor:
    """How far the patterns have moved from an `original` network's, on cancer whose label names none.

    Nothing else holds them there, and adapting to such labels would turn pattern 3 into 4.
    """
    (now, choices), (before, _) = labelled_pixels(logits, allowed), labelled_pixels(original, allowed)
    now, before = (each.masked_fill(~choices, -1e4).log_softmax(dim=1) for each in (now, before))
    return functional.kl_div(now, before, reduction="batchmean", log_target=True)
