"""Decoders: each turns an encoder's maps, shallowest first, into logits."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.training.networks.common import conv_norm, pool_to_grid, resize
from gleason.training.recipe import Architecture

_RECONSTRUCTION_WEIGHT = 0.1
_AFFINITY_WEIGHT = 1.0
_AFFINITY_SIDE = 16  # affinities grow with the square of the number of positions


class HierarchicalDecomposition(nn.Module):
    """Views of a map pooled at several scales, fused with the map itself."""

    def __init__(self, inputs: int, architecture: Architecture) -> None:
        super().__init__()
        self.windows = architecture.decomposition == "windows"
        self.pools = () if architecture.decomposition == "none" else architecture.pools
        branch = architecture.width // 2 if self.windows else architecture.width
        self.branches = nn.ModuleList(conv_norm(inputs, branch, relu=False) for _ in self.pools)
        self.fuse = conv_norm(inputs + branch * len(self.pools), architecture.width)

    def forward(self, maps: Tensor) -> Tensor:
        views = [maps]
        for side, branch in zip(self.pools, self.branches, strict=True):
            if self.windows:  # pooling commutes with the 1x1 convolution, and is cheaper after it
                views.append(_window_means(branch(maps), side).relu())
            else:
                views.append(resize(branch(pool_to_grid(maps, side)).relu(), maps.shape[2:]))
        return self.fuse(torch.cat(views, dim=1))


def _window_means(maps: Tensor, side: int) -> Tensor:
    down = functional.avg_pool2d(maps, (side, 1), 1, (side // 2, 0), count_include_pad=False)
    return functional.avg_pool2d(down, (1, side), 1, (0, side // 2), count_include_pad=False)


class PaperDecoder(nn.Module):
    """Hierarchical decomposition, then steps of x2 that each add an encoder map."""

    def __init__(self, channels: Sequence[int], classes: int, architecture: Architecture) -> None:
        super().__init__()
        self.decomposition = HierarchicalDecomposition(channels[-1], architecture)
        skips = channels[-2::-1]
        widths = [architecture.width >> step for step in range(len(skips) + 1)]
        self.narrow = nn.ModuleList(conv_norm(wide, wide // 2, 3, relu=False) for wide in widths[:-1])
        self.skips = nn.ModuleList(conv_norm(*pair, relu=False) for pair in zip(skips, widths[1:], strict=True))
        self.head = nn.Conv2d(widths[-1], classes, 3, padding=1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        decoded = self.decomposition(maps[-1])
        for narrow, skip, encoded in zip(self.narrow, self.skips, maps[-2::-1], strict=True):
            decoded = (resize(narrow(decoded), encoded.shape[2:]) + skip(encoded)).relu()
        return self.head(decoded)


class UNetDecoder(nn.Module):
    def __init__(self, channels: Sequence[int], classes: int, architecture: Architecture) -> None:
        from segmentation_models_pytorch.decoders.unet.decoder import UnetDecoder  # slow to load

        super().__init__()
        widths = [architecture.width >> step for step in range(1, len(channels))]
        self.body = UnetDecoder([0, *channels], widths, n_blocks=len(widths))
        self.head = nn.Conv2d(widths[-1], classes, 3, padding=1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return self.head(self.body([maps[0], *maps]))  # it expects the image first, and ignores it


class _GridPool(nn.AdaptiveAvgPool2d):
    def forward(self, maps: Tensor) -> Tensor:
        return pool_to_grid(maps, self.output_size)


class PSPNetDecoder(nn.Module):
    def __init__(self, channels: Sequence[int], classes: int, architecture: Architecture) -> None:
        from segmentation_models_pytorch.decoders.pspnet.decoder import PSPDecoder  # slow to load

        super().__init__()
        self.body = PSPDecoder(list(channels), out_channels=architecture.width)
        for block in self.body.psp.blocks:
            block.pool[0] = _GridPool(block.pool[0].output_size)
        self.head = nn.Conv2d(architecture.width, classes, 3, padding=1)

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        return self.head(self.body(list(maps)))


class FCN8Decoder(nn.Module):
    """Class scores from each map down to stride 8, summed from coarse to fine."""

    def __init__(self, channels: Sequence[int], classes: int, architecture: Architecture) -> None:
        super().__init__()
        self.neck = conv_norm(channels[-1], architecture.width, 3)
        self.scores = nn.ModuleList(nn.Conv2d(inputs, classes, 1) for inputs in (architecture.width, *channels[-2::-1]))

    def forward(self, maps: Sequence[Tensor]) -> Tensor:
        logits = self.scores[0](self.neck(maps[-1]))
        for score, encoded in zip(self.scores[1:], maps[-2::-1], strict=True):
            logits = resize(logits, encoded.shape[2:]) + score(encoded)
        return logits


class DSRLDecoder(nn.Module):
    """Dual super-resolution learning (Wang et al., CVPR 2020).

    The encoder sees the image at half size. One branch segments at full size; a second, used only in training,
    rebuilds the full-size image, and an affinity loss passes the structure that it learns to the first.
    """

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
