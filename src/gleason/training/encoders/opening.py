"""From an encoder's name to an encoder that is ready to run. Only its first use on a machine needs torch."""

import logging
import tempfile
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from pydantic import ValidationError

from gleason.errors import UsageError, explain
from gleason.features.card import EncoderCard, EncoderSettings
from gleason.features.encoders import Encode, Encoder, FetchedEncoder, encoders_folder
from gleason.features.presets import find_preset
from gleason.files import StrPath, checksum, write_atomically
from gleason.geometry import Array
from gleason.inference.graphs import Device
from gleason.models import Bundle, encoder_of, load_bundle
from gleason.models.bundle import CARD
from gleason.training.encoders.files import ModelFiles, find_model

if TYPE_CHECKING:
    from gleason.training.encoders.building import TileEncoder

_GPU_BATCH = 64

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncoderChoice:
    """An encoder as a user names it."""

    name: str = "default"
    """A bundle, or a timm or transformers model by hub name or folder."""
    options: Mapping[str, object] = field(default_factory=dict)
    """Fields of `EncoderSettings`. Any other is an argument for the model's own library."""
    trust_remote_code: bool = False

    def open(self, device: Device | None = "cpu") -> Encoder:
        """The encoder, downloaded and prepared if need be. With no device, a pretrained one takes a GPU if any."""
        if self.name == "default" or Path(self.name, CARD).exists():
            if self.options:
                raise UsageError(f"the encoder {self.name} is part of a bundle, so it takes no options")
            return encoder_of(load_bundle(self.name), device or "cpu")
        files = find_model(self.name, with_code=self.trust_remote_code)
        card = _card(files, _settings(files.name, self.options), self.trust_remote_code)
        on_cpu = FetchedEncoder(card, "cpu")
        _export(on_cpu, files, self.trust_remote_code)  # in any case: a model trained on its features grades with this
        if device == "cuda" or (device is None and _has_gpu()):
            return _GpuEncoder(card, "cuda", files, self.trust_remote_code)
        return on_cpu


def fetch_encoder(
    bundle: Bundle, source: StrPath | None = None, device: Device = "cpu", *, trust_remote_code: bool = False
) -> Path | None:
    """Put the encoder that a bundle refers to where grading looks, and return that path. None if it needs none.

    `source` is a folder or a hub name to take it from, if not the name in the bundle.
    """
    card = bundle.card.encoder
    if card is None or card.source != "pretrained":
        return None
    encoder = FetchedEncoder(card, device)
    if not encoder.is_ready():
        if not source and "/" not in card.name:
            raise UsageError(f"the encoder {card.name} came from a folder; say where that is now with --encoder FOLDER")
        files = find_model(str(source or card.name), with_code=trust_remote_code)
        if files.checksum != card.checksum:
            raise UsageError(
                f"{source or card.name} is not the encoder that {bundle.folder} was trained on: its checksum is "
                f"{files.checksum[:16]}, not {card.checksum[:16]}; give a folder of the original with --encoder FOLDER"
            )
        _export(encoder, files, trust_remote_code)
    return encoder.graph


def _settings(name: str, options: Mapping[str, object]) -> EncoderSettings:
    preset = find_preset(name)
    base = preset.settings if preset else EncoderSettings()
    own = {key: value for key, value in options.items() if key in EncoderSettings.model_fields}
    arguments = base.arguments | {key: value for key, value in options.items() if key not in own}
    try:
        return EncoderSettings.model_validate(base.model_dump() | {"arguments": arguments} | own)
    except ValidationError as error:
        raise UsageError(f"the encoder's options are not valid: {explain(error)}") from error


def _card(files: ModelFiles, settings: EncoderSettings, trust_remote_code: bool) -> EncoderCard:
    """Only the network itself can tell its width and input size, so they are remembered."""
    key = checksum(f"{files.name} {files.checksum} {settings.model_dump_json()}")
    path = encoders_folder() / f"{key[:32]}.json"
    if not path.exists():
        network, preset = _build(files, settings, trust_remote_code), find_preset(files.name)
        card = EncoderCard(
            name=files.name,
            source="pretrained",
            checksum=files.checksum,
            settings=settings,
            tiling=network.tiling,
            width=network.width,
            terms=preset.terms if preset else files.terms,
        )
        write_atomically(path, card.model_dump_json(indent=2))
    return EncoderCard.model_validate_json(path.read_bytes())


def _export(encoder: FetchedEncoder, files: ModelFiles, trust_remote_code: bool) -> None:
    card, path = encoder.card, encoder.graph
    if encoder.is_ready():
        return
    from gleason.training.encoders.exporting import export_encoder

    _log.warning("Preparing %s for this machine. This is done once, and takes minutes for a large model.", card.name)
    build = partial(_build, files, card.settings, trust_remote_code)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        graph = Path(scratch, path.name)
        export_encoder(build, graph, int8=encoder.device == "cpu" and card.settings.precision == "int8")
        for file in list(graph.parent.iterdir()):
            file.replace(path.with_name(file.name))
    write_atomically(encoder.checksum_file, encoder.graph_checksum())


def _build(files: ModelFiles, settings: EncoderSettings, trust_remote_code: bool) -> "TileEncoder":
    from gleason.training.encoders.building import build_encoder  # torch is slow to load

    return build_encoder(files, settings, trust_remote_code=trust_remote_code)


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


@dataclass(frozen=True)
class _GpuEncoder(Encoder):
    """Run by torch in half precision, which needs no export and no GPU build of ONNX Runtime."""

    files: ModelFiles
    trust_remote_code: bool

    @property
    def batch(self) -> int:
        return _GPU_BATCH

    def worker_limit(self, cores: int) -> int:
        return min(cores, 2)  # one keeps the GPU busy while the other looks for its slide's tissue

    def require(self) -> None:
        if not _has_gpu():
            raise UsageError("torch finds no usable GPU; check the CUDA driver, or use --device cpu")

    def load(self) -> Encode:
        import torch

        network, turn = _build(self.files, self.card.settings, self.trust_remote_code).cuda(), threading.Lock()

        def encode(pixels: Array) -> Array:
            # Many threads read tiles, but one batch at a time bounds the GPU's memory.
            with turn, torch.inference_mode(), torch.autocast("cuda", torch.float16):
                return network(torch.from_numpy(pixels).cuda()).float().cpu().numpy()

        return encode
