"""The segmentation paper's losses, and other parts from which objectives are made.

Each of its losses takes `logits` and `allowed`, both (pixels, classes). A pixel allows one class; or several where
its label is vague, as for cancer of unknown pattern; or none where it has no label, and then it counts for nothing.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gleason.training.recipe import Loss

_WEIGHTS = (0.2, 0.2, 0.6)  # cross-entropy, Dice, focal Tversky
_FALSE_POSITIVE, _FALSE_NEGATIVE, _GAMMA = 0.7, 0.3, 0.75
_EPSILON = 1e-6
_OVER_PIXELS, _OVER_CLASSES = 0, 1
_IMPOSSIBLE = -1e4  # as a logit. Minus infinity would make the gradient of an unlabelled pixel undefined
_TEMPERATURES = np.geomspace(0.5, 4, 31)


def cross_entropy(logits: Tensor, allowed: Tensor) -> Tensor:
    return mean_over_labelled(logits.logsumexp(1) - only_allowed(logits, allowed).logsumexp(1), allowed)


def dice(logits: Tensor, allowed: Tensor, summed: int = _OVER_PIXELS) -> Tensor:
    predicted, truth = _predicted_and_truth(logits, allowed)
    overlap = 2 * (truth * predicted).sum(summed)
    losses = 1 - (overlap + _EPSILON) / ((truth**2 + predicted**2).sum(summed) + _EPSILON)
    return losses.mean() if summed == _OVER_PIXELS else mean_over_labelled(losses, allowed)


def focal_tversky(logits: Tensor, allowed: Tensor, summed: int = _OVER_PIXELS) -> Tensor:
    predicted, truth = _predicted_and_truth(logits, allowed)
    hits = (truth * predicted).sum(summed) + _EPSILON
    false_positives = ((1 - truth) * predicted).sum(summed)
    false_negatives = (truth * (1 - predicted)).sum(summed)
    index = hits / (hits + _FALSE_POSITIVE * false_positives + _FALSE_NEGATIVE * false_negatives)
    losses = (1 - index).clamp(min=0) ** (1 / _GAMMA)
    return losses.mean() if summed == _OVER_PIXELS else mean_over_labelled(losses, allowed)


def hybrid(logits: Tensor, allowed: Tensor, summed: int = _OVER_PIXELS) -> Tensor:
    parts = (cross_entropy(logits, allowed), dice(logits, allowed, summed), focal_tversky(logits, allowed, summed))
    return torch.stack([weight * part for weight, part in zip(_WEIGHTS, parts, strict=True)]).sum()


def hybrid_printed(logits: Tensor, allowed: Tensor) -> Tensor:
    """Equations 3 and 4 as printed sum over the classes of one pixel, where the betas cancel."""
    return hybrid(logits, allowed, _OVER_CLASSES)


LOSSES: dict[Loss, Callable[[Tensor, Tensor], Tensor]] = {
    "cross-entropy": cross_entropy,
    "dice": dice,
    "focal-tversky": focal_tversky,
    "hybrid": hybrid,
    "hybrid-printed": hybrid_printed,
}


def cancer_label_loss(cancer: Tensor, is_coarse: Tensor | bool = True) -> Tensor:
    """For tissue that is labelled cancer, and has the probability `cancer` of being so.

    A slide's score or a coarse outline takes in benign tissue too. Cancer is then sure to get the label, and benign
    tissue has an even chance of it, so only what is never labelled benign elsewhere is learnt as cancer.
    """
    return -(cancer + 0.5 * is_coarse * (1 - cancer) + _EPSILON).log()


def cribriform_loss(logits: Tensor, fits: Tensor) -> Tensor:
    """Where the network sees pattern 4, its kind must fit the label. `fits` are from `labels.cribriform_fits`."""
    kinds = torch.column_stack([logits[:, 2], logits[:, -1]])  # other pattern 4, and cribriform
    weights = (kinds.logsumexp(dim=1) - logits.logsumexp(dim=1)).exp().detach() * (fits.amin(dim=1) < 1)
    losses = -((kinds.softmax(dim=1) * fits).sum(dim=1) + _EPSILON).log()
    return (weights * losses).sum() / weights.sum().clamp(min=1)


def of_classes(logits: Tensor, count: int, pattern_4: int = 2) -> Tensor:
    """The logits of `count` classes. An output after those is for cribriform glands, and counts as pattern 4."""
    if logits.shape[1] == count:
        return logits
    merged = logits[:, pattern_4].logaddexp(logits[:, -1])
    return torch.column_stack([logits[:, :pattern_4], merged, logits[:, pattern_4 + 1 : -1]])


def divergence(logits: Tensor, wanted: Tensor) -> Tensor:
    """The Kullback-Leibler divergence at each pixel. The classes are on the second axis."""
    own, target = logits.float().log_softmax(dim=1), wanted.float().log_softmax(dim=1)
    return functional.kl_div(own, target, reduction="none", log_target=True).sum(dim=1)


def only_allowed(logits: Tensor, allowed: Tensor) -> Tensor:
    """The logits, with no probability left for a class that the label rules out."""
    return logits.masked_fill(~allowed, _IMPOSSIBLE)


def mean_over_labelled(values: Tensor, allowed: Tensor) -> Tensor:
    """The mean of one value per pixel over the pixels that have a label; zero if none has."""
    labelled = allowed.any(dim=1)
    return (values * labelled).sum() / labelled.sum().clamp(min=1)


def _predicted_and_truth(logits: Tensor, allowed: Tensor) -> tuple[Tensor, Tensor]:
    """A vague label is shared among its classes as the network itself shares it, so it favours none of them."""
    labelled = allowed.any(dim=1, keepdim=True)
    return logits.softmax(1) * labelled, only_allowed(logits.detach(), allowed).softmax(1) * labelled


def allow_label_noise(logits: Tensor, allowed: Tensor, share: float) -> Tensor:
    """`allowed`, with benign allowed too for the cancer pixels, up to `share` of them, that look most benign.

    A coarse outline takes in stroma. Made to call that cancer, a network can only learn which lab stained it.
    """
    if not share:
        return allowed
    is_cancer = allowed.any(dim=1) & ~allowed[:, 0]
    benign = logits.detach().softmax(1)[:, 0] * is_cancer
    rank = benign.argsort(descending=True).argsort() + 1
    doubted = (rank <= share * is_cancer.sum()) & (benign > 0.5)
    return torch.column_stack([allowed[:, 0] | doubted, allowed[:, 1:]])


def fit_temperature(logits: Tensor, allowed: Tensor, label_noise: float) -> float:
    """The divisor of the logits that makes their probabilities fit the labels best."""
    allowed = allow_label_noise(logits, allowed, label_noise)
    return round(float(min(_TEMPERATURES, key=lambda t: cross_entropy(logits / t, allowed).item())), 3)
