"""Pathology foundation models, with the scale, colours and pooling that their makers state."""

import re
from dataclasses import dataclass

from gleason.features.card import EncoderSettings

_IMAGENET = {"mean": (0.485, 0.456, 0.406), "std": (0.229, 0.224, 0.225)}
_HALVES = {"mean": (0.5, 0.5, 0.5), "std": (0.5, 0.5, 0.5)}
_SWIGLU = {"mlp_layer": "SwiGLUPacked", "act_layer": "SiLU"}
_UNI = {"init_values": 1e-5, "dynamic_img_size": True}
_UNI_TERMS = "CC BY-NC-ND 4.0, gated; it also binds models trained on its features"
_OWKIN_TERMS = "Owkin's non-commercial licence"
_KAIKO_TERMS = "Non-commercial: https://github.com/kaiko-ai/towards_large_pathology_fms/blob/main/LICENSE"
_LUNIT_TERMS = "Non-commercial: https://github.com/lunit-io/benchmark-ssl-pathology/blob/main/LICENSE"

TERMS_THAT_ALLOW_SHARING = {"mit", "apache-2.0", "bsd-3-clause", _KAIKO_TERMS.lower(), _LUNIT_TERMS.lower()}
"""In lower case. A gated model is never among them: each of its users must accept its terms."""


@dataclass(frozen=True)
class Preset:
    name: str
    """On the Hugging Face hub."""
    other_names: tuple[str, ...]
    """What TRIDENT and STAMP call it."""
    terms: str
    settings: EncoderSettings


def _at_20x(**changes: object) -> EncoderSettings:
    usual = {"mpp": 0.5, "tile": 224, "input_size": 224, "pooling": "class", **_IMAGENET}
    return EncoderSettings.model_validate(usual | changes)


_KAIKO = _KAIKO_TERMS, _at_20x(tile=256, **_HALVES)
_LUNIT = _LUNIT_TERMS, _at_20x(mean=(0.70322989, 0.53606487, 0.66096631), std=(0.21716536, 0.26081574, 0.20723464))

PRESETS = (
    Preset("1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms", ("kaiko-vits16",), *_KAIKO),
    Preset("1aurent/vit_small_patch8_224.kaiko_ai_towards_large_pathology_fms", ("kaiko-vits8",), *_KAIKO),
    Preset("1aurent/vit_small_patch16_224.lunit_dino", ("lunit-vits16",), *_LUNIT),
    Preset("1aurent/vit_small_patch8_224.lunit_dino", ("lunit-vits8",), *_LUNIT),
    Preset("kaiko-ai/midnight", ("midnight12k",), "MIT", _at_20x(**_HALVES, pooling="class+mean")),
    Preset("owkin/phikon", (), _OWKIN_TERMS, _at_20x()),
    Preset("owkin/phikon-v2", (), _OWKIN_TERMS, _at_20x()),
    Preset(
        "bioptimus/H-optimus-0",
        (),
        "Apache-2.0, gated",
        _at_20x(
            mean=(0.707223, 0.578729, 0.703617), std=(0.211883, 0.230117, 0.177517), arguments={"init_values": 1e-5}
        ),
    ),
    Preset("prov-gigapath/prov-gigapath", ("gigapath",), "Apache-2.0, gated", _at_20x(tile=256, crop=True)),
    Preset("MahmoodLab/UNI", ("uni_v1", "mahmood-uni"), _UNI_TERMS, _at_20x(tile=256, arguments=_UNI)),
    Preset(
        "MahmoodLab/UNI2-h",
        ("uni_v2", "uni2", "mahmood-uni2"),
        _UNI_TERMS,
        _at_20x(
            tile=256,
            arguments={
                **_UNI,
                **_SWIGLU,
                "patch_size": 14,
                "embed_dim": 1536,
                "depth": 24,
                "num_heads": 24,
                "mlp_ratio": 5.33334,
                "no_embed_class": True,
                "reg_tokens": 8,
            },
        ),
    ),
    Preset("paige-ai/Virchow2", (), "CC BY-NC-ND 4.0, gated", _at_20x(pooling="class+mean", arguments=_SWIGLU)),
)


def _bare_name(name: str) -> str:
    """A name without its owner, case, punctuation or STAMP's hashes, in which the tools' spellings agree."""
    name = re.sub(r"(-[0-9a-f]{8})+$", "", name)
    return "".join(letter for letter in name.rpartition("/")[2].lower() if letter.isalnum())


def find_preset(name: str) -> Preset | None:
    """The preset that a hub name, a folder's name or another tool's name stands for."""
    for preset in PRESETS:
        if _bare_name(name) in map(_bare_name, (preset.name, *preset.other_names)):
            return preset
    return None


def same_encoder(first: str, second: str) -> bool:
    return _bare_name(first) == _bare_name(second) or (find_preset(first) or first) == find_preset(second)
