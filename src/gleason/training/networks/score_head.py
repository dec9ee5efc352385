"""The head: each tile's class, and from the same tiles a Grade Group for the slide.

The slide's answer is five steps, each a weighted mean of what its tiles say, so every tile's part in it is exact
(additive pooling; Javed et al., arXiv 2206.01794).
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.models.feature_model import HeadAnswer
from gleason.training.networks.novelty import MahalanobisDistance
from gleason.training.onnx.program import onnx_program, without_source_paths
from gleason.training.recipe import HeadSettings

_GROUP_STEPS = 4
_START_LOG_ODDS = -2.0  # most tiles are benign
_OUTSIDE = -1e9


class HeadOutput(NamedTuple):
    """For a batch of bags. A bag is the tiles of a slide, or of all the slides of a part or a case."""

    cancer: Tensor
    """(tiles,) log-odds."""
    patterns: Tensor
    """The log-probabilities of patterns 3, 4 and 5, and of any output for cribriform, if the tile is cancer."""
    steps: Tensor
    """(bags, 5): the log-odds that a bag is above benign, if so that it is above Grade Group 1, and so on."""

    @property
    def log_probabilities(self) -> Tensor:
        """(tiles, outputs): of benign, and then as in `patterns`."""
        cancer = self.cancer[:, None]
        return torch.cat([functional.logsigmoid(-cancer), functional.logsigmoid(cancer) + self.patterns], dim=1)


class ScoreHead(nn.Module):
    def __init__(self, sample: Tensor, settings: HeadSettings, outputs: int) -> None:
        """`sample` is (tiles, width) features of the training tissue, which set their scale."""
        super().__init__()
        spread = sample.std(dim=0, correction=0)
        self.centre = nn.Buffer(sample.mean(dim=0))
        self.spread = nn.Buffer(spread + 0.1 * spread.mean() + 1e-6)  # a dead channel may wake on other tissue
        self.hidden = nn.Sequential(
            nn.Linear(sample.shape[1], settings.hidden), nn.GELU(), nn.Dropout(settings.dropout)
        )
        self.classes = nn.Linear(settings.hidden, outputs)
        self.attention = nn.Linear(settings.hidden, _GROUP_STEPS)
        self.votes = nn.Linear(settings.hidden, _GROUP_STEPS)
        self.context = settings.context

    def forward(self, features: Tensor, neighbours: Tensor, members: Tensor) -> HeadOutput:
        """`neighbours` is (tiles, 8) indices, and `members` (bags, tiles) says which tiles each bag holds."""
        hidden = self.hidden((features - self.centre) / self.spread)
        own = self.classes(hidden).float()
        # Cancer spreads over neighbouring tiles, and a lone odd tile is more often a fold or a benign mimic.
        cancer = torch.lerp(own[:, 0], own[:, 0][neighbours].mean(dim=1), self.context) + _START_LOG_ODDS
        # Whether there is cancer is up to the most suspicious tiles. Its group is up to the cancer alone.
        on_cancer = functional.logsigmoid(cancer).detach()[:, None]
        attention = torch.cat([cancer[:, None], self.attention(hidden).float() + on_cancer], dim=1)
        votes = torch.cat([cancer[:, None], self.votes(hidden).float()], dim=1)
        weights = torch.where(members[:, None], attention.T, _OUTSIDE).softmax(dim=2)
        return HeadOutput(cancer, own[:, 1:].log_softmax(dim=1), (weights * votes.T).sum(dim=2))


def export_head(head: ScoreHead, novelty: MahalanobisDistance) -> bytes:
    """The ONNX graph of a head, which also measures the novelty of each tile."""
    tiles = torch.export.Dim("tiles", max=2**31)  # with no bound, torch 2.6 fixes the size in silence
    program = onnx_program(
        _HeadGraph(head, novelty).eval(),
        (torch.zeros((3, len(novelty.centre))), torch.zeros((3, 8), dtype=torch.int64)),
        input_names=["features", "neighbours"],
        output_names=HeadAnswer._fields,
        dynamic_shapes=[{0: tiles}, {0: tiles}],
    )
    return without_source_paths(program.model_proto).SerializeToString()


class _HeadGraph(nn.Module):
    """What a bundle runs on one slide: the fields of a `HeadAnswer`."""

    def __init__(self, head: ScoreHead, novelty: MahalanobisDistance) -> None:
        super().__init__()
        self.head, self.novelty = head, novelty

    def forward(self, features: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        output = self.head(features, neighbours, torch.ones_like(neighbours[None, :, 0], dtype=torch.bool))
        steps = output.steps[0]
        reaches = functional.pad(functional.logsigmoid(steps).cumsum(dim=0), (1, 0))
        stops = functional.pad(functional.logsigmoid(-steps), (0, 1))
        return output.log_probabilities.exp(), self.novelty(features), (reaches + stops).exp()
