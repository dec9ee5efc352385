"""From a bundle to the model in it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import SupportsBytes

from gleason.errors import BundleError, UsageError
from gleason.files import StrPath
from gleason.inference.graphs import Device, OnnxGraph, check_device
from gleason.models.bundle import BUNDLED, Bundle, load_bundle
from gleason.models.encoders import encoder_of, squares_per_tile
from gleason.models.feature_model import FeatureModel
from gleason.models.model import Model
from gleason.models.pixel_model import AddedLayer, PixelGraph, PixelModel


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
    bundle = load_bundle(folder)
    model, graph = _model_and_graph(bundle, device, bundle.graph)  # it takes its graph to workers, so the folder may go
    graph.session  # noqa: B018 (a graph that cannot run is refused now)
    return replace(model, folder=bundle.folder.absolute())


def model_for_run(model: Model | StrPath | None, device: Device | None) -> Model:
    """The model that a call names. A bundle's graph is checked, but only the processes that run it will open it."""
    if isinstance(model, Model):
        if device not in (None, model.device):
            check_device(device or "")
            raise UsageError(f"this model was loaded for {model.device}; load it with device={device!r} instead")
        return model
    bundle = load_bundle(model)
    folder = None if bundle.folder == BUNDLED else bundle.folder.absolute()
    found, graph = _model_and_graph(bundle, device or "cpu", partial(_StoredGraph, folder, bundle.checksum))
    if device == "cuda":
        graph.session  # noqa: B018 (this process holds the GPU for all its workers)
    else:
        bytes(graph.source)
    return replace(found, folder=bundle.folder.absolute())


def _model_and_graph(
    bundle: Bundle, device: Device, source: Callable[[Device], SupportsBytes]
) -> tuple[Model, OnnxGraph]:
    check_device(device)
    info, tiling, checksum = bundle.info, bundle.card.tiling, bundle.graph_checksum
    if bundle.card.encoder:
        head, encoder = OnnxGraph(source("cpu")), encoder_of(bundle, device)
        model = FeatureModel(
            info=info, tiling=tiling, graph_checksum=checksum, device=device, encoder=encoder, head=head
        )
        return model, head
    graph = PixelGraph(source(device), device, tiling)
    predict: PixelGraph | AddedLayer = graph
    if (layer := bundle.layer) is not None:
        by_output = layer[:, [0, 1, 2, 3, 2]] if info.calls_cribriform else layer  # those glands move with pattern 4
        predict = AddedLayer(graph, by_output, squares_per_tile(tiling))
    return PixelModel(info=info, tiling=tiling, graph_checksum=checksum, device=device, predict=predict), graph
