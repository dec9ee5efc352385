"""How unlike the training tissue a network's features are."""

import numpy as np
import torch
from sklearn.decomposition import PCA
from sklearn.preprocessing import normalize
from torch import Tensor, nn
from torch.nn import functional

from gleason.geometry import Array

_COMPONENTS = 192
_MIN_VARIANCE = 1e-6  # of a direction that the training tissue never varies in


class MahalanobisDistance(nn.Module):
    """The squared Mahalanobis distance, per channel, of a feature vector's direction from those of training.

    It is about 1 for familiar tissue in any network. Past the leading components, all directions share one variance.
    """

    centre: Tensor
    onto_components: Tensor
    from_components: Tensor

    def __init__(self, features: Array) -> None:
        """`features` are (cells, channels) of the training tissue."""
        super().__init__()
        directions = normalize(features)
        components = min(_COMPONENTS, max(1, min(directions.shape) * 3 // 4))
        fitted = PCA(components, svd_solver="full").fit(directions)
        self.rest = float(fitted.noise_variance_) + _MIN_VARIANCE
        # Shrinking each component to the spread of the rest leaves a plain distance to be taken.
        excess = 1 - np.sqrt(self.rest / (fitted.explained_variance_ + _MIN_VARIANCE))
        self.register_buffer("centre", torch.tensor(fitted.mean_).float())
        self.register_buffer("onto_components", torch.tensor(fitted.components_.T.copy()).float())
        self.register_buffer("from_components", torch.tensor(excess[:, None] * fitted.components_).float())

    def forward(self, features: Tensor) -> Tensor:
        centred = functional.normalize(features, dim=-1) - self.centre
        return (centred - centred @ self.onto_components @ self.from_components).square().mean(dim=-1) / self.rest
