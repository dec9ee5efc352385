"""What a score says about a slide and about its tiles, as losses. Each weighs every bag alike.

The batch's targets are described in `BagFeed`.
"""

import torch
from torch import Tensor
from torch.nn import functional

from gleason.training.feed import Batch
from gleason.training.networks.score_head import HeadOutput
from gleason.training.objectives import Objective
from gleason.training.objectives.losses import cancer_label_loss, cribriform_loss, of_classes, only_allowed
from gleason.training.recipe import Recipe

# A bag's one answer is soon learnt by heart, so it counts for less than what its many tiles say.
_STEP_WEIGHTS = (0.2, 0.5, 0.5, 0.5, 0.5)
_PATTERNS_WEIGHT = 0.5
# Shares of a bag's cancer.
_USUAL_SECONDARY, _LEAST_SECONDARY, _LEAST_PRIMARY = 0.25, 0.1, 0.5
_SECONDARY_WEIGHT = 2.5  # so that its least share counts as much as its usual one


def score_objectives(recipe: Recipe) -> list[Objective]:
    objectives = [MatchGroup(), MatchTileLabels(), FindCancerTiles(), MatchPatterns()]
    return [*objectives, FindCribriformTiles()] if recipe.cribriform else objectives


class MatchGroup(Objective):
    """Each step up to the bag's Grade Group is passed, and the next is not."""

    def loss(self, output: HeadOutput, batch: Batch, progress: Tensor) -> Tensor:
        passed, asked = batch.targets["passed"], batch.targets["asked"]
        losses = functional.binary_cross_entropy_with_logits(output.steps, passed.float(), reduction="none")
        return (losses * asked * losses.new_tensor(_STEP_WEIGHTS)).sum(dim=1).mean()

    def hits(self, output: HeadOutput, batch: Batch) -> Tensor:
        passed, asked = batch.targets["passed"], batch.targets["asked"]
        is_right, is_judged = (((output.steps > 0) == passed) | ~asked).all(dim=1), asked.any(dim=1)
        return torch.stack([(is_right & is_judged).sum(), is_judged.sum()])


class MatchTileLabels(Objective):
    """A tile whose class is known has that class: from a mask, a label, or a benign score."""

    def loss(self, output: HeadOutput, batch: Batch, progress: Tensor) -> Tensor:
        allowed = batch.targets["allowed"]
        losses = -only_allowed(of_classes(output.log_probabilities, allowed.shape[1]), allowed).logsumexp(dim=1)
        return _mean_by_bag(losses, batch.targets["own"] & allowed.any(dim=1))


class FindCancerTiles(Objective):
    """Tissue that turns up in cancer slides and never in benign ones is cancer, however much of it there is.

    Half of all bags are benign, which gives a benign tile an even chance of lying in a cancer one.
    `MatchTileLabels` has the benign bags' part.
    """

    def loss(self, output: HeadOutput, batch: Batch, progress: Tensor) -> Tensor:
        unlabelled = batch.targets["own"] & ~batch.targets["allowed"].any(dim=1)
        losses = cancer_label_loss(output.cancer.sigmoid())
        return _mean_by_bag(losses, unlabelled & batch.targets["passed"][:, :1])


class FindCribriformTiles(Objective):
    def loss(self, output: HeadOutput, batch: Batch, progress: Tensor) -> Tensor:
        return cribriform_loss(output.log_probabilities, batch.targets["cribriform"])


class MatchPatterns(Objective):
    """A bag's cancer has the patterns of its score, and more of the primary than of the secondary.

    Asking for the usual shares tells the patterns apart, but lets every tile be a little of each. So, as the run goes
    on, the tiles that lean most to either pattern are also asked to have it.
    """

    def loss(self, output: HeadOutput, batch: Batch, progress: Tensor) -> Tensor:
        primary, secondary = batch.targets["primary"], batch.targets["secondary"]
        # Squared, so that many faint tiles do not outweigh a small cancer.
        strengths = batch.targets["own"] * output.cancer.detach().sigmoid().square()
        weights = strengths / strengths.sum(dim=1, keepdim=True).clamp(min=1e-9)
        patterns = of_classes(output.patterns, primary.shape[1], pattern_4=1)
        usual = _usual_shares_loss(patterns, weights, primary, secondary)
        least = _least_shares_loss(patterns, weights, primary, secondary)
        losses = usual + progress * least
        # A bag in which no cancer is seen may have a wrong score, and must not give benign tissue a pattern.
        trust = strengths.amax(dim=1) * primary.sum(dim=1)
        return _PATTERNS_WEIGHT * (trust * losses).mean()


def _usual_shares_loss(patterns: Tensor, weights: Tensor, primary: Tensor, secondary: Tensor) -> Tensor:
    """For each bag, the divergence of its patterns' shares from the usual ones. `weights` are (bags, tiles)."""
    usual = torch.lerp(primary, secondary, _USUAL_SECONDARY)
    shares = (weights @ patterns.exp()).clamp(min=1e-6)
    return (usual.xlogy(usual) - usual * shares.log()).sum(dim=1)


def _least_shares_loss(patterns: Tensor, weights: Tensor, primary: Tensor, secondary: Tensor) -> Tensor:
    """For each bag: the tiles that look most like either pattern have it, and all others have one of the two."""
    as_primary, as_secondary = primary @ patterns.T, secondary @ patterns.T
    as_either = (torch.maximum(primary, secondary) @ patterns.exp().T).clamp(min=1e-6).log()
    leaning = (as_secondary - as_primary).detach()
    return -(
        (_leading(weights, -leaning, _LEAST_PRIMARY) * as_primary).sum(dim=1)
        + (_leading(weights, leaning, _LEAST_SECONDARY) * as_secondary).sum(dim=1) * _SECONDARY_WEIGHT
        + (weights * as_either).sum(dim=1)
    )


def _leading(weights: Tensor, ranking: Tensor, share: float) -> Tensor:
    """In each row, the weights of the highest ranked tiles, up to `share` in all. The others are 0."""
    order = ranking.argsort(dim=1, descending=True)
    reached = weights.gather(1, order).cumsum(dim=1).clamp(max=share)
    return torch.zeros_like(weights).scatter(1, order, reached - functional.pad(reached[:, :-1], (1, 0)))


def _mean_by_bag(losses: Tensor, counted: Tensor) -> Tensor:
    """The mean over bags of the mean of the tiles that `counted`, which is (bags, tiles), marks in each."""
    return ((losses * counted).sum(dim=1) / counted.sum(dim=1).clamp(min=1)).mean()
