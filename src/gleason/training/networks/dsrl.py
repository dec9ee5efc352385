"""Dual super-resolution learning (Wang et al., CVPR 2020).

The encoder sees the image at half size. One branch segments at full size; a second, used only in training,
rebuilds the full-size image, and an affinity loss passes the structure that it learns to the first.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.training.networks.common import conv_norm, pool_to_grid, resize
from gleason.training.recipe import Architecture

_RECONSTRUCTION_WEIGHT = 0.1
_AFFINITY_WEIGHT = 1.0
_AFFINITY_SIDE = 16  # affinities grow with the square of the number of positions


class DSRLDecoder(nn.Module):
    def __init__(self, channels: Sequence[int], classes: int, architecture: Architecture) -> None:
        from segmentation_models_pytorch.decoders.deeplabv3.decoder import ASPP  # slow to load

        super().__init__()
        width = architecture.width // 2
        self.context = ASPP(channels[-1], width, atrous_rates=(1, 2, 3), separable=False, dropout=0.1)
        self.detail = conv_norm(channels[0], width // 4)
        self.fuse = conv_norm(width + width // 4, width, 3)
        self.segmentation = nn.Sequential(
            nn.ConvTranspose2d(width, width // 2, 2, stride=2), nn.BatchNorm2d(width // 2), nn.ReLU(inplace=True)
        )
        self.head = nn.Conv2d(width // 2, classes, 3, padding=1)
        self.super_resolution = nn.Sequential(conv_norm(width, 4 * (width // 2), 3), nn.PixelShuffle(2))
        self.rebuild = nn.Sequential(nn.Conv2d(width // 2, 3 * 4**2, 3, padding=1), nn.PixelShuffle(4))
        self.transform = conv_norm(width // 2, width // 2)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return self.head(self.segmentation(self._shared(maps)))

    def with_super_resolution(self, maps: Sequence[Tensor], images: Tensor) -> tuple[Tensor, Tensor]:
        """The logits, and the loss of the branch that rebuilds `images`."""
        shared = self._shared(maps)
        semantic = self.segmentation(shared)
        structural = self.super_resolution(shared)
        rebuilt = resize(self.rebuild(structural), images.shape[2:])
        loss = _RECONSTRUCTION_WEIGHT * functional.mse_loss(rebuilt.float(), images)
        return self.head(semantic), loss + _AFFINITY_WEIGHT * affinity_loss(self.transform(semantic), structural)

    def _shared(self, maps: Sequence[Tensor]) -> Tensor:
        context = resize(self.context(maps[-1]), maps[0].shape[2:])
        return self.fuse(torch.cat([context, self.detail(maps[0])], dim=1))


def affinity_loss(first: Tensor, second: Tensor) -> Tensor:
    """Mean absolute difference between two maps' cosine similarities, over all pairs of positions."""

    def affinities(maps: Tensor) -> Tensor:
        size = (min(maps.shape[2], _AFFINITY_SIDE), min(maps.shape[3], _AFFINITY_SIDE))
        vectors = functional.normalize(pool_to_grid(maps.float(), size).flatten(2), dim=1)
        return vectors.transpose(1, 2) @ vectors

    return functional.l1_loss(affinities(first), affinities(second))
