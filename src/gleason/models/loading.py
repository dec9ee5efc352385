"""From a bundle to the model in it."""

from dataclasses import dataclass
from pathlib import Path

from gleason.errors import BundleError, UsageError
from gleason.files import StrPath
from gleason.inference.graphs import Device, OnnxGraph, check_device
from gleason.models.bundle import BUNDLED, Bundle, load_bundle
from gleason.models.encoders import encoder_of
from gleason.models.feature_model import FeatureModel
from gleason.models.model import Model
from gleason.models.pixel_model import PixelGraph, PixelModel


@dataclass(frozen=True)
class _StoredGraph:
    """Where a worker finds a bundle's graph. The built-in one has no folder, since that differs between machines."""

    folder: Path | None
    bundle_checksum: str
    device: Device

    def __bytes__(self) -> bytes:
        bundle = load_bundle(self.folder)
        if bundle.checksum != self.bundle_checksum:
            raise BundleError("the model here differs from the one that the run began with")
        return bundle.graph(self.device)


def load_model(folder: StrPath | None = None, device: Device = "cpu") -> Model:
    """Load the bundle in `folder`, or the one that ships with the package."""
    model, graph = _model_and_graph(load_bundle(folder), device)
    graph.session  # noqa: B018 (opened now, so that the model outlives its folder)
    return model


def model_for_run(model: Model | StrPath | None, device: Device | None) -> Model:
    """The model that a call names. A bundle's graph is checked, but only the processes that run it will open it."""
    if isinstance(model, Model):
        if device not in (None, model.device):
            check_device(device or "")
            raise UsageError(f"this model was loaded for {model.device}; load it with device={device!r} instead")
        return model
    if device == "cuda":  # which this process holds for all its workers
        return load_model(model, device)
    found, graph = _model_and_graph(load_bundle(model), device or "cpu")
    bytes(graph.source)
    return found


def _model_and_graph(bundle: Bundle, device: Device) -> tuple[Model, OnnxGraph]:
    check_device(device)
    card, folder = bundle.card, None if bundle.folder == BUNDLED else bundle.folder.absolute()
    info, tiling, checksum = bundle.info, card.tiling, bundle.graph_checksum
    if card.encoder:
        head, encoder = OnnxGraph(_StoredGraph(folder, info.checksum, "cpu")), encoder_of(bundle, device)
        model = FeatureModel(
            info=info, tiling=tiling, graph_checksum=checksum, device=device, encoder=encoder, head=head
        )
        return model, head
    graph = PixelGraph(_StoredGraph(folder, info.checksum, device), device, tiling)
    return PixelModel(info=info, tiling=tiling, graph_checksum=checksum, device=device, predict=graph), graph
