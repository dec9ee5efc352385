"""From an encoder's name to an encoder that is ready to run. Only its first use on a machine needs torch."""

import logging
import shutil
import tempfile
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import onnx
from pydantic import ValidationError

from gleason.errors import UsageError, duration, explain
from gleason.features.card import EncoderCard, EncoderSettings
from gleason.features.encoders import Encode, Encoder, FetchedEncoder, encoders_folder, require_memory
from gleason.features.presets import TERMS_THAT_ALLOW_SHARING, find_preset
from gleason.files import StrPath, checksum, write_atomically
from gleason.geometry import Array
from gleason.inference.graphs import Device
from gleason.models import Bundle, encoder_of, load_bundle
from gleason.models.bundle import CARD
from gleason.training.encoders.files import ModelFiles, find_model

if TYPE_CHECKING:
    from gleason.training.encoders.building import TileEncoder

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EncoderChoice:
    """An encoder as a user names it."""

    name: str = "default"
    """A bundle, or a timm or transformers model by hub name or folder."""
    options: Mapping[str, object] = field(default_factory=dict)
    """Fields of `EncoderSettings`. Any other is an argument for the model's own library."""
    trust_remote_code: bool = False

    @property
    def bundle(self) -> Bundle | None:
        """The one that it names, if any."""
        return load_bundle(self.name) if self.name == "default" or Path(self.name, CARD).exists() else None

    def open(self, device: Device | None = "cpu") -> Encoder:
        """The encoder, downloaded and prepared if need be. With no device, a pretrained one takes a GPU if any."""
        if bundle := self.bundle:
            if self.options:
                raise UsageError(f"the encoder {self.name} is part of a bundle, so it takes no options")
            return encoder_of(bundle, device or "cpu")
        files = find_model(self.name, trust_remote_code=self.trust_remote_code)
        card = _card(files, _settings(files.name, self.options))
        if device == "cuda" or (device is None and _has_gpu()):
            return _GpuEncoder(card, "cuda", files)
        on_cpu = FetchedEncoder(card, "cpu")
        if not on_cpu.is_ready():
            _export(on_cpu, files)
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
    if (carried := FetchedEncoder(card, device, bundle.folder)).is_ready():
        return carried.graph
    encoder = FetchedEncoder(card, device)
    if not encoder.is_ready():
        if not source and "/" not in card.name:
            raise UsageError(f"the encoder {card.name} came from a folder; say where that is now with --encoder FOLDER")
        files = find_model(str(source or card.name), trust_remote_code=trust_remote_code)
        if files.checksum != card.checksum:
            raise UsageError(
                f"{source or card.name} is not the encoder that {bundle.folder} was trained on: its checksum is "
                f"{files.checksum[:16]}, not {card.checksum[:16]}; give a folder of the original with --encoder FOLDER"
            )
        _export(encoder, files)
    with suppress(OSError):  # a bundle that cannot be written to grades from the cache
        carry_encoder(encoder, bundle.folder)
    return carried.graph if carried.is_ready() else encoder.graph


def carry_encoder(encoder: Encoder, bundle: Path) -> None:
    """Copy a pretrained encoder into the folder `bundle`, if it is prepared for a CPU and its terms allow that."""
    if not isinstance(encoder, FetchedEncoder) or encoder.device != "cpu":
        return
    card, copy = encoder.card, replace(encoder, bundle=bundle)
    for earlier in (copy.checksum_file, *copy.files()):
        earlier.unlink(missing_ok=True)
    if not encoder.is_ready():  # as after training on a GPU
        _log.warning("Before %s can grade slides, prepare its encoder: run `gleason fetch %s`.", bundle, bundle)
    elif card.terms.lower() in TERMS_THAT_ALLOW_SHARING:
        from gleason.training.onnx.program import without_source_paths

        for weights in set(encoder.files()) - {encoder.graph}:
            shutil.copyfile(weights, bundle / weights.name)
        graph = without_source_paths(onnx.load(encoder.graph, load_external_data=False))
        graph.doc_string = f"{card.name}, converted by gleason, without warranty. Its terms: {card.terms}"
        write_atomically(copy.graph, graph.SerializeToString())
        write_atomically(copy.checksum_file, copy.graph_checksum())


def _settings(name: str, options: Mapping[str, object]) -> EncoderSettings:
    preset = find_preset(name)
    base = preset.settings if preset else EncoderSettings()
    own = {key: value for key, value in options.items() if key in EncoderSettings.model_fields}
    arguments = base.arguments | {key: value for key, value in options.items() if key not in own}
    try:
        return EncoderSettings.model_validate(base.model_dump() | {"arguments": arguments} | own)
    except ValidationError as error:
        raise UsageError(f"the encoder's options are not valid: {explain(error)}") from error


def _card(files: ModelFiles, settings: EncoderSettings) -> EncoderCard:
    """Only the network itself can tell its width and input size, so they are remembered."""
    key = checksum(f"{files.name} {files.checksum} {settings.model_dump_json()}")
    path = encoders_folder() / f"{key[:32]}.json"
    if not path.exists():
        network, preset = _build(files, settings), find_preset(files.name)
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


def _export(encoder: FetchedEncoder, files: ModelFiles) -> None:
    card, path = encoder.card, encoder.graph
    gigabytes, seconds = 1.2 + 2 * files.weights_gb, 20 + 75 * files.weights_gb  # a rough fit to timed exports
    require_memory(f"preparing {card.name}", gigabytes)
    _log.warning("Preparing %s, once. That takes about %s and %.1f GB.", card.name, duration(seconds), gigabytes)
    from gleason.training.encoders.exporting import export_encoder

    build = partial(_build, files, card.settings)
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=path.parent) as scratch:
        graph = Path(scratch, path.name)
        export_encoder(build, graph, int8=encoder.device == "cpu" and card.settings.precision == "int8")
        for file in list(graph.parent.iterdir()):
            file.replace(path.with_name(file.name))
    write_atomically(encoder.checksum_file, encoder.graph_checksum())


def _build(files: ModelFiles, settings: EncoderSettings) -> "TileEncoder":
    from gleason.training.encoders.building import build_encoder  # torch is slow to load

    require_memory(f"loading {files.name}", 1 + files.weights_gb)
    return build_encoder(files, settings)


def _has_gpu() -> bool:
    import torch

    return torch.cuda.is_available()


@dataclass(frozen=True)
class _GpuEncoder(Encoder):
    """Run by torch in half precision, which needs no export and no GPU build of ONNX Runtime."""

    files: ModelFiles
    batch = 64

    def worker_limit(self, cores: int) -> int:
        return min(cores, 2)  # one keeps the GPU busy while the other looks for its slide's tissue

    def require(self) -> None:
        if not _has_gpu():
            raise UsageError("torch finds no usable GPU; check the CUDA driver, or use --device cpu")

    def load(self) -> Encode:
        import torch

        network, turn = _build(self.files, self.card.settings).cuda(), threading.Lock()

        def encode(pixels: Array) -> Array:
            # Many threads read tiles, but one batch at a time bounds the GPU's memory.
            with turn, torch.inference_mode(), torch.autocast("cuda", torch.float16):
                return network(torch.from_numpy(pixels).cuda()).float().cpu().numpy()

        return encode
