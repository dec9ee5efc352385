"""Recipes: every choice that goes into training a model, as one validated record of several groups.

In a file or among changes, a field may be given in its group, as `group.field`, or by its own name alone.
"""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from gleason.errors import UsageError, explain
from gleason.files import StrPath
from gleason.labels import CLASS_SETS, ClassSet, ClassSetName
from gleason.models.bundle import RECIPE, Bundle
from gleason.records import Record
from gleason.results.provenance import Task

Decoder = Literal["paper", "unet", "pspnet", "fcn8", "dsrl"]
Loss = Literal["cross-entropy", "dice", "focal-tversky", "hybrid", "hybrid-printed"]

NAMED_RECIPES = Path(__file__).with_name("recipes")
NO_LICENCE = "Not stated"
_PRUNABLE = ("resnet18", "resnet34")


def _split_at_commas(names: object) -> object:
    return [name.strip() for name in names.split(",") if name.strip()] if isinstance(names, str) else names


Names = Annotated[tuple[str, ...], BeforeValidator(_split_at_commas)]


class Architecture(Record):
    """The encoder and, for segmentation, the decoder."""

    backbone: str = "drn"
    """`drn`, a name from one of the papers, or any timm name."""
    pretrained: bool = True
    weights: str = ""
    """A local file to take the backbone's starting weights from, instead of downloading them."""
    frozen: bool = False
    """Train a classifier's last layer alone."""
    input_size: int | None = Field(None, ge=32)
    """What a classifier's patches are resized to; by default its backbone's own size."""
    drn_base: str = "resnet50.a1_in1k"
    stages: int = Field(4, ge=3, le=4)
    channel_share: float = Field(1, ge=0.125, le=1, multiple_of=0.125)
    """Below 1, the trained encoder is pruned to this share of its channels. That is faster, and less accurate."""
    dilated: bool = True
    dcb_rate: float = Field(2, ge=1)
    """r for each stage's first block, the dilated convolution block."""
    rb_rate: float = Field(3, ge=1)
    """r for the residual blocks after it."""
    block_size: int = Field(3, ge=2)
    """n: how many dilation rates a block has."""
    stride_first: bool = True
    """Stride a bottleneck's first 1x1 convolution, as the paper's authors do, not its 3x3."""
    decoder: Decoder = "paper"
    decomposition: Literal["grids", "windows", "none"] = "grids"
    pools: tuple[int, ...] = Field((1, 2, 3, 6), min_length=1)
    """Sides of the decomposition's grids, or of its windows in cells of the deepest map."""
    width: int = Field(512, ge=16)
    output_stride: Literal[4, 8] = 4
    margin: int = Field(0, ge=0, multiple_of=16)
    """Context round each block when grading. Without one, a slide is graded in tiles of `patch` pixels."""

    @property
    def feature_stride(self) -> int:
        """Of a segmentation encoder's deepest map."""
        return 2 ** (self.stages + 1)

    @property
    def pools_whole_input(self) -> bool:
        return self.decoder in ("pspnet", "dsrl") or (self.decoder == "paper" and self.decomposition == "grids")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if min(self.pools) < 1 or (self.decomposition == "windows" and not all(side % 2 for side in self.pools)):
            raise ValueError("pools must be positive, and odd for windows")
        if self.margin % self.feature_stride:
            raise ValueError(f"the margin must be a multiple of the encoder's stride, {self.feature_stride}")
        if self.margin and self.pools_whole_input:
            raise ValueError("this network pools over its whole input, so it is graded in tiles: set margin=0")
        is_prunable = (self.backbone, self.decoder) == ("drn", "paper") and self.drn_base.split(".")[0] in _PRUNABLE
        if self.channel_share < 1 and not is_prunable:
            raise ValueError("only the paper's network on resnet18 or resnet34 can be pruned: set channel_share=1")
        return self


class HeadSettings(Record):
    """For a head that learns from scores."""

    hidden: int = Field(128, ge=4)
    """Width of the layer that the head adds to each tile's features."""
    dropout: float = Field(0.25, ge=0, lt=1)
    benign_mixing: float = Field(0.5, ge=0, le=1)
    """The share of training slides that are joined with benign ones, so that a small cancer counts as a large one."""
    max_tiles: int = Field(20_000, ge=16)
    """A slide, part or case with more tiles is trained on a random sample of them."""
    context: float = Field(0.5, ge=0, lt=1)
    """The share of a tile's answer that comes from the tiles round it."""


class Patching(Record):
    """Where patches are cut, and at what scale."""

    mpp: float = Field(1, ge=0.05, le=40)
    patch: int = Field(144, ge=32, le=4096)
    """Side of a training patch, in pixels of `mpp`."""
    step: int = Field(375, ge=1)
    """Pixels from one of a classifier's patches to the next."""
    centre: int = Field(250, ge=1)
    """Side of the square in the middle of a classifier's patch that gives it its label."""
    sampling: Literal["balanced", "tiled"] = "balanced"
    benign_share: float = Field(0.42, gt=0, lt=1)
    """The share of balanced patches that are centred on benign tissue."""
    patches_per_image: int | None = Field(None, ge=1)
    validation_patches: int = Field(512, ge=2)

    @property
    def side_um(self) -> float:
        return self.patch * self.mpp


class Augmentation(Record):
    """Random changes to patches. The numbers apply to the `strong` style; most are the share of patches changed."""

    style: Literal["none", "rotate-shift", "strong"] = "strong"
    shift: float = Field(0, ge=0, le=0.5)
    """How far a patch moves at most, as a share of its side."""
    wrong_scale: float = Field(0, ge=0, le=1)
    """Enlarged up to twice, as when a scan's scale is misstated."""
    pasting: float = Field(0, ge=0, le=1)
    """Partly covered by another patch, which gives true borders between classes."""
    stain_swap: float = Field(0, ge=0, le=1)
    """Given the colours of another image."""
    harsh_contrast: float = Field(0, ge=0, le=1)
    fading: float = Field(0, ge=0, le=1)
    thick_section: float = Field(0, ge=0, le=1)
    """Overlaid with a second layer of tissue that is out of focus."""
    defocus: float = Field(0, ge=0, le=1)


class LossSettings(Record):
    """What the loss asks of the network."""

    loss: Loss = "hybrid"
    label_noise: float = Field(0, ge=0, lt=1)
    """The most, of the pixels labelled cancer, that the network may call benign at no cost."""
    miss_cost: float = Field(1, gt=0)
    """How many false alarms missed cancer is worth. Above 1, the network overstates the probability of cancer."""
    coarse_mask_sites: Names = ()
    """The sites whose masks `decoder_steps` takes for coarse. If none is named, all masks are."""
    consistency: float = Field(0, ge=0)
    """Above 0, each patch is seen in two views, and this weighs their disagreement in the loss."""


class Optimisation(Record):
    """How the weights are updated."""

    optimiser: Literal["adamw", "adadelta", "sgd"] = "adamw"
    learning_rate: float = Field(gt=0)
    encoder_rate: float | None = Field(None, gt=0)
    """The encoder's learning rate, as a share of the rest's. By default 0.1 for a vision transformer, else 1."""
    weight_decay: float = Field(0.05, ge=0)
    """For AdamW."""
    schedule: Literal["constant", "cosine"] = "cosine"
    epochs: int = Field(ge=1)
    steps_per_epoch: int | None = Field(None, ge=1)
    """By default, one pass over the patches."""
    batch: int = Field(ge=2)
    micro_batch: int = Field(32, ge=2)
    """Patches on one device at a time; gradients accumulate up to `batch`."""
    cuda_graph: bool = False
    """On one NVIDIA GPU, record a step once and replay it. A small network then trains several times as fast."""
    start_share: float = Field(0, ge=0, lt=1)
    """When adapting, the share of the final weights that is taken from the bundle it started from."""
    decoder_steps: int = Field(0, ge=0)
    """For masks whose cancer takes in benign tissue: for how many batches the decoder then learns to leave that out."""
    distilling_steps: int = Field(2000, ge=1)
    """For how many batches a pruned network learns to imitate the one that it was cut from."""


class Splitting(Record):
    """Which images are held out."""

    split_by: Literal["patient", "scan"] = "patient"
    test_share: float = Field(0, ge=0, lt=1)
    validation_share: float = Field(0.2, gt=0, lt=1)
    folds: int = Field(0, ge=0, le=20)
    """Cross-validate over this many folds in place of one validation share, and then train on all of them."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.folds == 1:
            raise ValueError("folds must be 0, for no cross-validation, or at least 2")
        return self


class Recipe(Record):
    name: str = "custom"
    task: Task = "segmentation"
    classes: ClassSetName = "patterns"
    cribriform: bool | None = None
    """Whether the model has an output for cribriform glands. By default it has if enough images teach it."""
    seed: int = Field(0, ge=0)
    licence: str = NO_LICENCE
    credit: str = ""
    other_organ_sites: Names = ()
    """Sites whose images are not prostate. The network learns from them, but their like still counts as unfamiliar."""

    network: Architecture = Architecture()
    head: HeadSettings = HeadSettings()
    patches: Patching = Patching()
    augmentation: Augmentation = Augmentation()
    objective: LossSettings = LossSettings()
    optimisation: Optimisation
    split: Splitting = Splitting()

    @property
    def labels(self) -> ClassSet:
        return CLASS_SETS[self.classes]

    @property
    def outputs(self) -> int:
        return len(self.labels) + bool(self.cribriform)

    def changed(self, **changes: object) -> "Recipe":
        return _validated(self.model_dump(), changes)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.cribriform and self.classes == "grade-groups":
            raise ValueError("cribriform glands are a kind of pattern 4, which a model of Grade Groups does not know")
        if self.network.frozen and self.task != "classification":
            raise ValueError("only a classifier's encoder can be frozen")
        if (self.network.channel_share < 1 or self.optimisation.decoder_steps) and self.task != "segmentation":
            raise ValueError("channel_share and decoder_steps are for a segmentation network: set them to 1 and 0")
        if self.objective.consistency and (self.task, self.augmentation.style) != ("segmentation", "strong"):
            raise ValueError("consistency needs a segmentation network and strong augmentation: set consistency=0")
        if self.augmentation.pasting and self.task != "segmentation":
            raise ValueError("a classifier's patch has one label, so nothing can be pasted on it: set pasting=0")
        return self


def load_recipe(name_or_file: StrPath = "compact", changes: Mapping[str, object] | None = None) -> Recipe:
    """A named recipe or a TOML or JSON file, with `changes`. A file may start from another with `base`."""
    layers: list[dict[str, Any]] = [_read(name_or_file)]
    bases = []
    while base := layers[0].pop("base", None):
        if base in bases:
            raise UsageError(f"the recipe {base} is its own base")
        bases.append(base)
        layers.insert(0, _read(base))
    return _validated(*layers, changes or {})


def own_recipe(bundle: Bundle) -> Recipe:
    """The recipe that a bundle was trained by."""
    return _validated(json.loads(bundle.read(RECIPE)))


def adapting_recipe(bundle: Bundle) -> Recipe:
    """A bundle's own recipe, shortened and slowed so that it adapts the model and does not replace it."""
    own = own_recipe(bundle)
    return own.changed(
        name=f"{own.name}-adapted",
        learning_rate=own.optimisation.learning_rate / 5,
        epochs=4,
        test_share=0.2,
        folds=0,
        split_by="patient",
        # On so little tissue, an allowance for noisy labels teaches the network to miss cancer.
        label_noise=0,
        decoder_steps=0,
        # A few images teach it to clear whatever is unlike their own cancers, and are too few to refit thresholds.
        miss_cost=5,
        start_share=0.25,
    )


def _grouped(*layers: Mapping[str, object]) -> dict[str, Any]:
    """The fields of all `layers`, each in its group. A later layer overrides an earlier one."""
    groups = {
        name: field.annotation.model_fields
        for name, field in Recipe.model_fields.items()
        if isinstance(field.annotation, type) and issubclass(field.annotation, Record)
    }
    paths = {field: f"{group}.{field}" for group in reversed(groups) for field in groups[group]}
    paths |= {name: name for name in Recipe.model_fields if name not in groups}
    paths["augmentation"] = "augmentation.style"

    grouped: dict[str, Any] = {group: {} for group in groups}
    for layer in layers:
        for key, value in layer.items():
            group, _, field = paths.get(key, key).partition(".")
            if key in groups and isinstance(value, Mapping | Record):
                grouped[key].update(value)
            elif group not in groups:
                grouped[key] = value
            elif field:
                grouped[group][field] = value
            else:
                raise ValueError(f"{key} is a group; set one of its fields, which are {', '.join(groups[key])}")
    return grouped


def _read(name_or_file: StrPath) -> dict[str, Any]:
    named = {path.stem: path for path in sorted(NAMED_RECIPES.glob("*.toml"))}
    path = named.get(str(name_or_file), Path(str(name_or_file)))
    try:
        parse = json.loads if path.suffix == ".json" else tomllib.loads
        return {"name": path.stem, **parse(path.read_text(encoding="utf-8"))}
    except OSError as error:
        raise UsageError(f"the recipe {name_or_file} is neither a file nor one of {', '.join(named)}") from error
    except (ValueError, TypeError) as error:
        raise UsageError(f"the recipe {path} cannot be parsed: {error}") from error


def _validated(*layers: Mapping[str, object]) -> Recipe:
    try:
        return Recipe.model_validate(_grouped(*layers))
    except ValidationError as error:
        raise UsageError(f"the recipe is not valid: {explain(error)}") from error
    except ValueError as error:
        raise UsageError(f"the recipe is not valid: {error}") from error
