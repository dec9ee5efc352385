"""A model bundle on disk. Loading one never runs code or unpickles anything."""

import io
import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError
from pydantic_core import to_json

from gleason.datasets.recognition import patient_ids
from gleason.errors import BundleError, UsageError, explain
from gleason.files import StrPath, checksum, write_atomically
from gleason.geometry import Array
from gleason.inference.graphs import Device
from gleason.models.card import BUNDLE_FORMAT, Card
from gleason.results import ModelInfo
from gleason.results.folder import MODELS
from gleason.version import __version__

CARD = "card.json"
GRAPH = "model.int8.onnx"
FLOAT_GRAPH = "model.float.onnx"
WEIGHTS = "weights.fp16.safetensors"
LAYER = "added-layer.npy"
RECIPE = "recipe.json"
PATIENTS = "patients.txt"  # in the run folder

BUNDLED = Path(__file__).with_name("default")


@dataclass(frozen=True)
class Bundle:
    folder: Path
    card: Card
    checksum: str
    """Of the card as it is stored. It holds all that can change a grade: the thresholds and the graph's hash."""

    @property
    def graph_checksum(self) -> str:
        """Changes with anything that can change an examination. Refitting the thresholds leaves it as it is."""
        card = self.card
        graphs = sorted(digest for name, digest in card.checksums.items() if name.endswith((".onnx", LAYER)))
        encoder = card.encoder.identity if card.encoder else ""
        return checksum(f"{graphs} {card.tiling.model_dump_json()} {card.class_set} {encoder}")

    @property
    def info(self) -> ModelInfo:
        shared = {name: value for name, value in self.card if name in ModelInfo.model_fields}
        return ModelInfo(**shared, checksum=self.checksum, mpp=self.card.tiling.mpp)

    @property
    def layer(self) -> Array | None:
        """The weights of an `AddedLayer`, if it has one."""
        return np.load(io.BytesIO(self.read(LAYER)), allow_pickle=False) if LAYER in self.card.checksums else None

    @cached_property
    def patient_ids(self) -> frozenset[str]:
        """Hashes of the patients it learnt from, as far as its card or the run folder beside it tell."""
        record = run_folder(self.folder) / PATIENTS
        recorded = record.read_text().split() if record.exists() else []
        return frozenset([*self.card.training_data.patients, *recorded])

    def knows(self, patient: str) -> bool:
        """Whether the model is on record as having learnt from this patient."""
        return not self.patient_ids.isdisjoint(patient_ids(patient))

    def facts(self) -> dict[str, object]:
        card, data, limits = self.card, self.card.training_data, self.card.thresholds
        facts = {
            "Model": f"{card.name} ({card.task}), checksum {self.checksum[:16]}",
            "Backbone": card.architecture.get("backbone"),
            "Classes": ", ".join(card.classes),
            "Scale": f"{card.tiling.mpp:.3g} µm/px, in tiles of up to {card.tiling.tile} pixels",
            "A focus needs": f"a strength of {limits.cancer_probability}",
            "Benign": f"under a probability of cancer of {limits.suspicious_from:.0%}",
            "Thresholds": f"fitted on {count} slides"
            if (count := card.metrics.get("threshold_slides"))
            else "not fitted",
            "Unfamiliar tissue": "is not noticed" if card.novelty_limit is None else "asks for review",
            "Not proven": "too few patients to judge it, so every result asks for review" if card.is_unproven else "",
            "int8 agreement": card.metrics.get("int8_agreement"),
            "Trained on": ", ".join(f"{count} images ({site})" for site, count in data.images_by_site.items()),
            "Licence": card.licence,
        }
        if encoder := card.encoder:
            facts["Encoder"] = f"{encoder.name or 'not named'}: {encoder.width} features for each tile"
            facts["Encoder's checksum"] = encoder.checksum[:16]
            facts["Encoder's terms"] = encoder.terms
            facts["Scale"] = f"tiles of {encoder.tile_um:.4g} µm"
        return {name: fact for name, fact in facts.items() if fact not in (None, "")}

    def graph(self, device: Device = "cpu") -> bytes:
        """The int8 graph for a CPU, if the bundle has one, and otherwise the floating-point one."""
        return self.read(GRAPH if device == "cpu" and GRAPH in self.card.checksums else FLOAT_GRAPH)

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
    if not isinstance(folder, str | PathLike | None):
        raise BundleError(f"this call takes the folder of a model's bundle, not a {type(folder).__name__}")
    folder = BUNDLED if folder is None or str(folder) == "default" else Path(folder)
    path = folder / CARD
    try:
        fields = json.loads(path.read_bytes())
        version = fields.get("format_version") if isinstance(fields, dict) else None
        if version not in range(1, BUNDLE_FORMAT + 1):
            raise BundleError(f"{path} has format version {version}, and this release reads 1 to {BUNDLE_FORMAT}")
        stored_checksum = checksum(to_json(fields))
        if version in (1, 2) and isinstance(fields.get("thresholds"), dict):
            fields["thresholds"].pop("highest_share", None)  # `highest_probability` guards against a false pattern 5
        return Bundle(folder, Card.model_validate(fields), stored_checksum)
    except OSError as error:
        raise BundleError(f"{folder} is not a model bundle: {CARD}: {error.strerror}") from error
    except ValidationError as error:
        raise BundleError(f"{path} is not a valid card: {explain(error)}") from error
    except (ValueError, RecursionError) as error:
        raise BundleError(f"{path} is not valid JSON: {error}") from error


def save_bundle(folder: Path, files: Mapping[str, bytes], **fields: Any) -> Bundle:
    """Write `files` and a card of `fields` that vouches for them, and return the bundle."""
    checksums = {name: checksum(content) for name, content in files.items()}
    card = Card(**fields | {"format_version": BUNDLE_FORMAT, "product_version": __version__, "checksums": checksums})
    for name, content in files.items():
        write_atomically(folder / name, content)
    # The card comes last, so that a bundle cut short is never taken for a whole one.
    write_atomically(folder / CARD, card.model_dump_json(indent=2, exclude={"training_data": {"patients"}}))
    return load_bundle(folder)


def require_no_bundle(folder: Path) -> None:
    if (folder / CARD).exists():
        raise UsageError(f"{folder} is a bundle already, and would be replaced; delete it, or choose another folder")


def run_folder(bundle: StrPath) -> Path:
    """Beside the bundle, not in it: its files name patients, and a bundle gets passed around."""
    folder = Path(bundle).resolve()
    return folder.with_name(f"{folder.name}.run")


def record_patients(bundle: StrPath, patients: Iterable[str], start: Bundle | None = None) -> None:
    """Note in the run folder whom a bundle learnt from, with those of the bundle that it started from."""
    ids = {each for patient in patients for each in patient_ids(patient)}.union(start.patient_ids if start else ())
    write_atomically(run_folder(bundle) / PATIENTS, "\n".join(sorted(ids)))


def keep_card(bundle: Bundle, folder: Path, name: str) -> None:
    """Note beside a table of predictions whom the model that it calls `name` has learnt from."""
    copy = folder / MODELS / checksum(name)[:16]
    write_atomically(copy / CARD, (bundle.folder / CARD).read_bytes())
    record_patients(copy, (), bundle)


def kept_card(folder: Path, name: str) -> Bundle | None:
    """What `keep_card` left: a bundle with no network."""
    copy = folder / MODELS / checksum(name)[:16]
    return load_bundle(copy) if (copy / CARD).exists() else None
