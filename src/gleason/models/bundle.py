"""A model bundle on disk. Loading one never runs code or unpickles anything."""

import json
from dataclasses import dataclass
from pathlib import Path

from pydantic import ValidationError

from gleason.errors import BundleError, explain
from gleason.files import StrPath, checksum
from gleason.models.card import BUNDLE_FORMAT, Card

CARD = "card.json"
GRAPH = "model.int8.onnx"
FLOAT_GRAPH = "model.float.onnx"
WEIGHTS = "weights.fp16.safetensors"
RECIPE = "recipe.json"

BUNDLED = Path(__file__).with_name("default")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    card: Card

    @property
    def checksum(self) -> str:
        """Changes with anything that can change a grade: the card holds the thresholds and the graph's hash."""
        return checksum(self.card.model_dump_json(exclude_unset=True))  # not with fields that a later release adds

    def facts(self) -> dict[str, object]:
        card, data, limits = self.card, self.card.training_data, self.card.thresholds
        return {
            "Model": f"{card.name} ({card.task}), checksum {self.checksum[:16]}",
            "Backbone": card.architecture.get("backbone"),
            "Classes": ", ".join(card.classes),
            "Scale": f"{card.tiling.mpp:.3g} µm/px, in tiles of up to {card.tiling.tile} pixels",
            "A focus needs": f"a mean probability of {limits.cancer_probability} over {limits.focus_mm2} mm²",
            "Thresholds": f"fitted on {count} slides"
            if (count := card.metrics.get("threshold_slides"))
            else "not fitted",
            "int8 agreement": card.metrics.get("int8_agreement"),
            "Trained on": ", ".join(f"{count} images ({site})" for site, count in data.images_by_site.items()),
            "Licence": card.licence,
        }

    def read(self, name: str) -> bytes:
        """One of the bundle's files, checked against the card."""
        try:
            content = (self.folder / name).read_bytes()
        except OSError as error:
            raise BundleError(f"the bundle {self.folder} lacks {name}: {error.strerror}") from error
        if checksum(content) != self.card.checksums.get(name):
            raise BundleError(f"{name} in {self.folder} is damaged: it does not match the card's checksum")
        return content


def load_bundle(folder: StrPath | None = None) -> Bundle:
    """Open the bundle in `folder`. None, or the name `default`, is the one that ships with the package."""
    folder = BUNDLED if folder is None or str(folder) == "default" else Path(folder)
    path = folder / CARD
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if version != BUNDLE_FORMAT:
            raise BundleError(f"{path} has format version {version}, and this release reads {BUNDLE_FORMAT}")
        return Bundle(folder, Card.model_validate(fields))
    except OSError as error:
        raise BundleError(f"{folder} is not a model bundle: {CARD}: {error.strerror}") from error
    except ValidationError as error:
        raise BundleError(f"{path} is not a valid card: {explain(error)}") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path} is not valid JSON: {error}") from error
