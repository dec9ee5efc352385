"""A linear regression through the training loop. As a script, each process saves the weights that it reached."""

import os
import sys
from pathlib import Path

import torch

from gleason.training.feed import Batch, Feed
from gleason.training.loop import Run, fit
from gleason.training.objectives import Objective
from gleason.training.recipe import Optimisation


class Line(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.encoder = torch.nn.ParameterList([torch.zeros(2, dtype=torch.float64)])
        self.head = torch.nn.Parameter(torch.zeros(2, dtype=torch.float64))

    def forward(self, points):
        return (points * torch.cat([*self.encoder, self.head])).sum(dim=1)


class Points(Feed):
    validation = ()
    rows = torch.randn(16, 5, dtype=torch.float64, generator=torch.Generator().manual_seed(0))

    def epoch(self, number):
        return range(len(self.rows))

    def read(self, items):
        return Batch((self.rows[items, :4],), {"answers": self.rows[items, 4]})


class SquaredError(Objective):
    def loss(self, output, batch, progress):
        return (output - batch.targets["answers"]).square().mean()


def trained_weights(folder, **changes):
    plain = {"optimiser": "sgd", "schedule": "constant", "learning_rate": 0.05, "epochs": 2, "batch": 8}
    line = Line()
    fit(line, Points(), [SquaredError()], Optimisation(**plain | changes), Run(folder, "toy"))
    return torch.cat([*line.encoder, line.head]).detach()


if __name__ == "__main__":
    out = Path(sys.argv[1])
    torch.save(trained_weights(out, micro_batch=2), out / f"{os.environ['RANK']}.pt")
