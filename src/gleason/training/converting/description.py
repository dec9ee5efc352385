"""What a foreign classifier takes and gives: WSInfer's config.json, or a shorter form of it."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, Field, ValidationError, model_validator

from gleason.errors import UsageError, explain
from gleason.features.card import Deviations, Means
from gleason.geometry import Array
from gleason.labels import CLASS_SETS, ClassSet
from gleason.records import Record

_BENIGN_NAMES = ("benign", "normal", "negative", "nc", "noncancer", "noncancerous", "nontumor", "nontumour", "stroma")
_IGNORE = "ignore"


class Transform(BaseModel):
    name: Literal["Resize", "ToTensor", "Normalize"]
    arguments: dict[str, Any] | None = None


class Description(Record):
    class_names: list[str] = Field(min_length=2)
    """In the order of the model's outputs."""
    patch_size_pixels: int = Field(ge=16, le=4096)
    spacing_um_px: float = Field(ge=0.05, le=40)
    input_size: int | None = Field(None, ge=16, le=4096)
    """What a patch is resized to."""
    mean: Means
    std: Deviations
    architecture: str = ""
    licence: str = "Not stated"

    @model_validator(mode="before")
    @classmethod
    def _from_transforms(cls, fields: Any) -> Any:
        """WSInfer lists its preprocessing as steps, and has further fields that do not bear on an answer."""
        if not isinstance(fields, dict) or not isinstance(fields.get("transform"), list):
            return fields
        steps = {step.name: step.arguments or {} for step in map(Transform.model_validate, fields["transform"])}
        colours = steps.get("Normalize", {"mean": (0, 0, 0), "std": (1, 1, 1)})
        size = steps.get("Resize", {}).get("size")
        if isinstance(size, list) and len(size) == 2 and size[0] == size[1]:
            size = size[0]
        known = {name: value for name, value in fields.items() if name in cls.model_fields}
        return known | {"mean": colours.get("mean"), "std": colours.get("std"), "input_size": size}

    @property
    def side(self) -> int:
        """Of the model's input."""
        return self.input_size or self.patch_size_pixels


def read_description(path: Path) -> Description:
    try:
        return Description.model_validate_json(path.read_bytes())
    except FileNotFoundError as error:
        raise UsageError(
            f"there is no {path}; write one with the model's class_names, patch_size_pixels, spacing_um_px, mean "
            "and std, or name it with --description"
        ) from error
    except ValidationError as error:
        raise UsageError(f"{path} does not describe a model: {explain(error)}") from error


def map_classes(names: list[str], stated: Mapping[str, str]) -> tuple[ClassSet, Array]:
    """Our classes, and an (its, ours) matrix of 1 where one counts towards the other, by its name or by `stated`."""
    if unknown := [name for name in stated if name not in names]:
        raise UsageError(f"the model has no class {unknown[0]!r}; its classes are {', '.join(names)}")
    ours = [_our_name(stated.get(name, name)) for name in names]
    for classes in CLASS_SETS.values():
        if set(ours) - {_IGNORE} == set(classes.names):
            return classes, np.equal.outer(ours, classes.names).astype(np.float32)
    choices = "; or ".join(", ".join(classes.names) for classes in CLASS_SETS.values())
    read = ", ".join(f"{name} as {our or 'nothing known'}" for name, our in zip(names, ours, strict=True))
    raise UsageError(
        f"the model's classes were read as: {read}. Together they must be {choices}. "
        "Say what a class means with --class NAME=MEANING, such as ignore for an artefact"
    )


def _our_name(name: str) -> str:
    """Empty if it is not recognised. `GG3` is not: it means Grade Group 3 to some, and Gleason grade 3 to others."""
    plain = re.sub(r"[\s_-]", "", name.lower())
    if plain in _BENIGN_NAMES:
        return "benign"
    if plain in (_IGNORE, "artefact", "artifact"):
        return _IGNORE
    if group := re.fullmatch(r"(?:gradegroup|group|isup)([1-5])", plain):
        return f"group_{group[1]}"
    if pattern := re.fullmatch(r"(?:gleason)?(?:grade|pattern|gp|g)?([345]|4(?:or|/|and)?5)", plain):
        return pattern[1] if len(pattern[1]) == 1 else "4_or_5"
    return ""
