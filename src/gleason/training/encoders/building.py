"""timm and transformers models as one kind of network: tiles in, a vector each out."""

import inspect
from abc import ABC, abstractmethod
from typing import Any

import timm
import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from timm.layers.mlp import SwiGLUPacked
from torch import Tensor, nn

from gleason.errors import UsageError
from gleason.features.card import EncoderSettings
from gleason.inference.tiling import Tiling
from gleason.training.encoders.files import ModelFiles
from gleason.training.networks.common import Normalise

_USUAL_SIZE = 224
_LARGEST_OWN_SIZE = 384  # DINOv2 states 518, but is used at 224


class TileEncoder(nn.Module):
    """From (batch, side, side, 3) bytes to (batch, 1, 1, width) features."""

    def __init__(self, body: "_Body", settings: EncoderSettings) -> None:
        super().__init__()
        self.body, self.pooling = body, settings.pooling
        self.normalise = Normalise(settings.mean or body.mean, settings.std or body.std)
        tile = settings.tile or body.input_size
        if settings.crop:
            if tile < body.input_size:
                raise UsageError(f"a tile of {tile} pixels cannot be cropped to {body.input_size}")
            self.tiling = Tiling.fixed(settings.mpp, tile)
        else:  # reading the slide at another scale resizes the tile
            self.tiling = Tiling.fixed(settings.mpp * tile / body.input_size, body.input_size)
        self.eval().requires_grad_(False)
        self.width: int = self(torch.zeros((1, self.tiling.tile, self.tiling.tile, 3), dtype=torch.uint8)).shape[-1]

    def forward(self, pixels: Tensor) -> Tensor:
        start = (self.tiling.tile - self.body.input_size) // 2
        inside = slice(start, start + self.body.input_size)
        # A graph's pixels have a fourth channel, which only a convolution that was widened for it takes.
        images = self.normalise(pixels[:, inside, inside, : self.body.channels])
        return self._pooled(images)[:, None, None]

    def _pooled(self, images: Tensor) -> Tensor:
        if self.pooling == "own":
            return self.body.own_features(images)
        tokens, prefix = self.body.tokens(images), self.body.prefix_tokens
        if tokens.ndim != 3 or (not prefix and self.pooling != "mean"):
            raise UsageError(f"this encoder has no tokens for the pooling {self.pooling!r}; use pooling=own")
        pooled = {"class": tokens[:, 0], "mean": tokens[:, prefix:].mean(dim=1)}
        return torch.cat([pooled[name] for name in self.pooling.split("+")], dim=1)


def build_encoder(files: ModelFiles, settings: EncoderSettings) -> TileEncoder:
    """The network with its weights. Weights that do not fit it are an error, never left at random."""
    try:
        body = _Transformers(files, settings) if files.is_transformers else _Timm(files, settings)
        return TileEncoder(body, settings)
    except UsageError:
        raise
    except Exception as error:  # each library and each model raises its own
        raise UsageError(
            f"the encoder {files.name} cannot be built ({str(error)[:400]}); "
            "if its makers state arguments for it, give each with --encoder-option KEY=VALUE"
        ) from error


class _Body(nn.Module, ABC):
    mean: tuple[float, ...]
    std: tuple[float, ...]
    input_size: int
    prefix_tokens: int
    """The class token and any registers, which come before the patches."""
    channels = 3

    @abstractmethod
    def tokens(self, images: Tensor) -> Tensor: ...

    @abstractmethod
    def own_features(self, images: Tensor) -> Tensor: ...


class _Timm(_Body):
    def __init__(self, files: ModelFiles, settings: EncoderSettings) -> None:
        super().__init__()
        stated = files.config.get("pretrained_cfg", files.config)
        self.mean, self.std = stated.get("mean", IMAGENET_DEFAULT_MEAN), stated.get("std", IMAGENET_DEFAULT_STD)
        self.input_size = settings.input_size or _usable_size(stated.get("input_size", [0])[-1])
        layers = {"SwiGLUPacked": SwiGLUPacked, "SiLU": nn.SiLU, "GELU": nn.GELU}
        arguments: dict[str, Any] = {
            key: layers.get(str(value), value) if key.endswith("_layer") else value
            for key, value in settings.arguments.items()
        }
        if stated.get("fixed_input_size"):
            arguments.setdefault("img_size", self.input_size)
        self.model: Any = timm.create_model(f"local-dir:{files.folder}", pretrained=True, num_classes=0, **arguments)
        self.prefix_tokens = getattr(self.model, "num_prefix_tokens", 0)

    def tokens(self, images: Tensor) -> Tensor:
        return self.model.forward_features(images)

    def own_features(self, images: Tensor) -> Tensor:
        return self.model(images)


class _Transformers(_Body):
    def __init__(self, files: ModelFiles, settings: EncoderSettings) -> None:
        super().__init__()
        self.model = _load_transformers(files, settings)
        stated = files.configuration("preprocessor_config.json")
        self.mean = stated.get("image_mean", IMAGENET_DEFAULT_MEAN)
        self.std = stated.get("image_std", IMAGENET_DEFAULT_STD)
        self.input_size = settings.input_size or _usable_size(getattr(self.model.config, "image_size", 0))
        has_class_token = any(name.endswith(("cls_token", "class_embedding")) for name in self.model.state_dict())
        self.prefix_tokens = int(has_class_token) + getattr(self.model.config, "num_register_tokens", 0)
        can_resize = "interpolate_pos_encoding" in inspect.signature(self.model.forward).parameters
        self.options = {"interpolate_pos_encoding": True} if can_resize else {}

    def tokens(self, images: Tensor) -> Tensor:
        return self.model(pixel_values=images, **self.options).last_hidden_state

    def own_features(self, images: Tensor) -> Tensor:
        if self.prefix_tokens:  # ViT's own pooler is a layer that most checkpoints never trained
            return self.tokens(images)[:, 0]
        return self.model(pixel_values=images, **self.options).pooler_output.flatten(1)


def _load_transformers(files: ModelFiles, settings: EncoderSettings) -> Any:
    import transformers

    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    if files.config["model_type"] not in transformers.CONFIG_MAPPING and not files.trust_remote_code:
        raise UsageError(
            f"{files.name} is of a kind that transformers does not know. If it brings its own code, and you trust "
            "its makers to run that on this machine, add --trust-remote-code"
        )
    config = transformers.AutoConfig.from_pretrained(files.folder, trust_remote_code=files.trust_remote_code)
    for key, value in settings.arguments.items():
        if key.startswith("_") or key not in config.to_dict():
            raise UsageError(f"{key} is neither an encoder option nor part of the configuration of {files.name}")
        setattr(config, key, value)
    model, loading = transformers.AutoModel.from_pretrained(
        files.folder,
        config=config,
        trust_remote_code=files.trust_remote_code,
        attn_implementation="eager",  # which exports to the fewest operations
        output_loading_info=True,
    )
    if missing := sorted(key for key in loading["missing_keys"] if "pooler" not in key and "mask_token" not in key):
        raise UsageError(f"the weights of {files.name} lack {len(missing)} of its tensors, such as {missing[0]}")
    return getattr(model, "vision_model", model).float()


def _usable_size(own: object) -> int:
    return own if isinstance(own, int) and 0 < own <= _LARGEST_OWN_SIZE else _USUAL_SIZE
