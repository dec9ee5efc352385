"""Segmentation encoders: the paper's dilated residual network (DRN), other convolutional ones, and transformers."""

import math
from typing import Any

from torch import Tensor, nn

from gleason.errors import UsageError
from gleason.training.networks.common import Normalise, create_timm, resize
from gleason.training.recipe import Architecture

_PAPER_BACKBONES = {
    "mobilenet": "mobilenetv1_100.ra4_e3600_r224_in1k",
    "vgg16": "vgg16.tv_in1k",
    "resnet50": "resnet50.a1_in1k",
}
_STRIDES = [4, 8, 16, 32]


def dilation_rates(r: float, n: int) -> list[int]:
    """The paper's round(r - n/2 + i). Halves round up: Python's own `round` would give a rate of 0."""
    return [max(1, math.floor(r - n / 2 + i + 0.5)) for i in range(n)]


class Backbone(nn.Module):
    """Feature maps at strides 4, 8, 16 and, with four stages, 32, of images that are about `side` pixels wide."""

    def __init__(self, architecture: Architecture, side: int) -> None:
        super().__init__()
        is_drn = architecture.backbone == "drn"
        name = architecture.drn_base if is_drn else _PAPER_BACKBONES.get(architecture.backbone, architecture.backbone)
        self.body = create_timm(
            name, architecture, features_only=True, out_indices=tuple(range(-4, architecture.stages - 4))
        )
        self.normalise = Normalise(self.body.pretrained_cfg["mean"], self.body.pretrained_cfg["std"])
        self.channels: list[int] = self.body.feature_info.channels()
        strides = self.body.feature_info.reduction()
        self.is_transformer = len(set(strides)) == 1 and hasattr(getattr(self.body, "model", None), "set_input_size")
        if self.is_transformer:
            self.token_sides = (math.ceil(side / strides[0]) * strides[0],) * 2
            self.body.model.set_input_size(img_size=self.token_sides)
        elif strides != _STRIDES[: architecture.stages]:
            raise UsageError(f"{name} has no feature maps at strides 4 to 32, and is no plain vision transformer")
        elif hasattr(self.body, "blocks"):  # timm's MobileNets would run, and never train, their unused last blocks
            self.body.blocks = self.body.blocks[: self.body.feature_info.get("stage")[-1]]
        if is_drn:
            _make_drn(self.body, architecture)
        if architecture.channel_share < 1:
            _narrow(self.body, architecture.channel_share)
            self.channels = [round(count * architecture.channel_share) for count in self.channels]

    def forward(self, images: Tensor) -> list[Tensor]:
        if not self.is_transformer:
            return self.body(images)
        # It takes whole tokens, and its blocks all answer at one stride: spread those over the decoder's strides.
        rows, columns = images.shape[2:]
        pairs = zip(self.body(resize(images, self.token_sides)), _STRIDES, strict=False)
        return [resize(maps, (math.ceil(rows / stride), math.ceil(columns / stride))) for maps, stride in pairs]


def _make_drn(resnet: nn.Module, architecture: Architecture) -> None:
    """Dilate a ResNet in place. No weight changes shape, so its ImageNet start carries over."""
    stages = [stage for name, stage in resnet.named_children() if name.startswith("layer")]
    if not stages:
        raise UsageError(f"drn_base must be a ResNet, and {architecture.drn_base} is not")
    for stage in stages:
        for position, block in enumerate(stage.children()):
            convs = [child for child in block.children() if isinstance(child, nn.Conv2d)]
            if architecture.stride_first and convs[0].kernel_size == (1, 1):
                convs[0].stride, convs[1].stride = convs[1].stride, (1, 1)
            r = architecture.rb_rate if position else architecture.dcb_rate
            rates = dilation_rates(r, architecture.block_size)
            for conv, rate in zip(convs, rates, strict=False):
                if architecture.dilated and conv.kernel_size != (1, 1):
                    conv.dilation = conv.padding = (rate, rate)


def _narrow(resnet: nn.Module, share: float) -> None:
    """Give each layer of a ResNet that `share` of its channels, with new random weights."""
    for name, layer in list(resnet.named_modules()):
        if isinstance(layer, nn.BatchNorm2d):
            resnet.set_submodule(name, nn.BatchNorm2d(round(layer.num_features * share)))
        elif isinstance(layer, nn.Conv2d):
            inputs = layer.in_channels if name == "conv1" else round(layer.in_channels * share)
            shape: dict[str, Any] = {
                key: getattr(layer, key) for key in ("kernel_size", "stride", "padding", "dilation")
            }
            resnet.set_submodule(name, nn.Conv2d(inputs, round(layer.out_channels * share), bias=False, **shape))
