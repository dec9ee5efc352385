"""Patch classifiers: a pretrained encoder, global average pooling and one linear layer."""

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn

from gleason.inference.tiling import Tiling
from gleason.training.networks.common import Normalise, Output, create_timm, loading_weights
from gleason.training.recipe import Architecture, Recipe

_NASNET_MOBILE = "nasnet_4a1056"  # from pytorchcv; timm lacks it

# Every tag is pinned: a bare timm name may load weights from other pretraining.
PAPER_BACKBONES: dict[str, tuple[str, int]] = {
    **{
        f"efficientnet-b{scale}": (f"tf_efficientnet_b{scale}.in1k", size)
        for scale, size in enumerate((224, 240, 260, 300, 380, 456))
    },
    "inception-resnet-v2": ("inception_resnet_v2.tf_in1k", 299),
    "inception-v3": ("inception_v3.tf_in1k", 299),
    "nasnet-large": ("nasnetalarge.tf_in1k", 331),
    "nasnet-mobile": (_NASNET_MOBILE, 224),
    "resnet50": ("resnet50.a1_in1k", 224),
    "xception": ("legacy_xception.tf_in1k", 224),
    "densenet121": ("densenet121.tv_in1k", 224),
    "se-resnet50": ("seresnet50.a1_in1k", 224),
    "resnext50": ("resnext50_32x4d.a1_in1k", 224),
}


class LastLayer(nn.Module):
    """With a frozen encoder it is all that trains, on cached features."""

    def __init__(self, features: int, classes: int, *, standardise: bool) -> None:
        super().__init__()
        # A frozen encoder cannot adapt the scale of its features to the layer above.
        self.standardise = nn.BatchNorm1d(features, affine=False) if standardise else nn.Identity()
        self.linear = nn.Linear(features, classes)

    def forward(self, features: Tensor) -> Output:
        return Output(self.linear(self.standardise(features))[..., None, None], [features[..., None, None]])


class Classifier(nn.Module):
    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        architecture, patches = recipe.network, recipe.patches
        name, size = PAPER_BACKBONES.get(architecture.backbone, (architecture.backbone, None))
        if name == _NASNET_MOBILE:
            self.encoder, features = _nasnet_mobile(architecture)
            config = {"mean": IMAGENET_DEFAULT_MEAN, "std": IMAGENET_DEFAULT_STD}
        else:
            encoder = create_timm(name, architecture, num_classes=0)
            self.encoder, features, config = encoder, encoder.head_hidden_size, encoder.pretrained_cfg
        self.normalise = Normalise(config["mean"], config["std"])
        self.head = LastLayer(features, recipe.outputs, standardise=architecture.frozen)
        self.input_size = tile = architecture.input_size or size or int(config["input_size"][-1])
        margin = max(0, round(tile * (1 - patches.step / patches.patch) / 2))
        inner = tile - 2 * margin
        self.tiling = Tiling(mpp=patches.side_um / tile, tile=tile, margin=margin, stride=inner, square=inner)

    def encode(self, pixels: Tensor) -> Tensor:
        return self.encoder(self.normalise(pixels))

    def forward(self, pixels: Tensor) -> Output:
        return self.head(self.encode(pixels))


def _nasnet_mobile(architecture: Architecture) -> tuple[nn.Module, int]:
    from pytorchcv.model_provider import get_model  # slow to load

    with loading_weights(_NASNET_MOBILE, architecture):
        network = get_model(_NASNET_MOBILE, pretrained=architecture.pretrained and not architecture.weights)
        if architecture.pretrained and architecture.weights:
            network.load_state_dict(torch.load(architecture.weights, map_location="cpu", weights_only=True))
    network.features.final_pool = nn.AdaptiveAvgPool2d(1)
    return nn.Sequential(network.features, nn.Flatten()), network.output.fc.in_features
