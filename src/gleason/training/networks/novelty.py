"""How unlike the training tissue a network's features are."""

import re
from typing import Self

import numpy as np
import onnx
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn import functional

from gleason.geometry import Array
from gleason.models.bundle import FLOAT_GRAPH, Bundle

_PARTS = ("centre", "onto_components", "from_components")
_COMPONENTS = 192
_MIN_VARIANCE = 1e-6  # of a direction that the training tissue never varies in


class MahalanobisDistance(nn.Module):
    """The squared Mahalanobis distance, per channel, of a feature vector's direction from those of training.

    It is about 1 for familiar tissue in any network. Past the leading components, all directions share one variance.
    """

    def __init__(self, centre: Array, onto_components: Array, from_components: Array, rest: float) -> None:
        super().__init__()
        self.rest = rest
        self.centre = nn.Buffer(torch.tensor(centre.copy()).float())
        self.onto_components = nn.Buffer(torch.tensor(onto_components.copy()).float())
        self.from_components = nn.Buffer(torch.tensor(from_components.copy()).float())

    @classmethod
    def fitted(cls, features: Array) -> Self:
        """`features` are (cells, channels) of the training tissue."""
        directions = normalize(features)
        components = min(_COMPONENTS, max(1, min(directions.shape) * 3 // 4))
        fitted = PCA(components, svd_solver="full").fit(directions)
        rest = float(fitted.noise_variance_) + _MIN_VARIANCE
        # Shrinking each component to the spread of the rest leaves a plain distance to be taken.
        excess = 1 - np.sqrt(rest / (fitted.explained_variance_ + _MIN_VARIANCE))
        return cls(fitted.mean_, fitted.components_.T, excess[:, None] * fitted.components_, rest)

    def forward(self, features: Tensor) -> Tensor:
        centred = functional.normalize(features, dim=-1) - self.centre
        return (centred - centred @ self.onto_components @ self.from_components).square().mean(dim=-1) / self.rest


def inherited_distances(start: Bundle) -> list[MahalanobisDistance]:
    """Those in a bundle's graph. Fitted anew to a lab's few slides, they would make all other tissue unfamiliar."""
    graph = onnx.load_from_string(start.read(FLOAT_GRAPH)).graph
    stored = {each.name: onnx.numpy_helper.to_array(each) for each in graph.initializer}
    for name in [name.removesuffix(".narrow") for name in stored if name.endswith("components.narrow")]:
        stored[name] = stored[f"{name}.narrow"] * stored[f"{name}.scale"]
    modules = sorted(name.removesuffix("centre") for name in stored if re.fullmatch(r"novelty\.(\d\.)?centre", name))
    means = {node.output[0] for node in graph.node if node.op_type == "ReduceMean"}
    rests = [stored[node.input[1]].item() for node in graph.node if node.op_type == "Div" and node.input[0] in means]
    parts = [[stored[module + part] for module in modules] for part in _PARTS]
    return list(map(MahalanobisDistance, *parts, rests[-len(modules) :]))
