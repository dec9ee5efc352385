"""A foreign classifier as an ONNX graph, from whichever form it came in."""

import io
import logging
import zipfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import onnx
import safetensors.torch
import torch
from torch import nn
from torch.jit._serialization import load as load_torchscript  # recent releases no longer have torch.jit.load

from gleason.errors import UsageError
from gleason.training.converting.description import Description
from gleason.training.onnx.program import quietly, without_source_paths

OPSET = 18
"""The first in which resizing can smooth as Pillow's does."""

_log = logging.getLogger(__name__)


def load_classifier(path: Path, description: Description) -> onnx.ModelProto:
    """From ONNX, TorchScript, or weights of the architecture that `description` names."""
    try:
        if path.suffix.lower() == ".onnx":
            model = onnx.load(path)
        else:
            network = _script(path) if _is_torchscript(path) else _with_weights(path, description)
            model = _exported(network.eval(), description.side)
        if max(each.version for each in model.opset_import if each.domain in ("", "ai.onnx")) < OPSET:
            model = onnx.version_converter.convert_version(model, OPSET)
    except UsageError:
        raise
    except Exception as error:  # protobuf, torch and each exporter raise their own
        raise UsageError(f"{path} cannot be converted: {str(error)[:400]}") from error
    return without_source_paths(model)


def _is_torchscript(path: Path) -> bool:
    if not zipfile.is_zipfile(path):
        return False
    with zipfile.ZipFile(path) as archive:
        return any(name.endswith("/constants.pkl") for name in archive.namelist())


def _script(path: Path) -> nn.Module:
    _log.warning("%s is TorchScript: converting it runs its code. Grading with the bundle never does.", path.name)
    with quietly():
        return load_torchscript(path, map_location="cpu")


def _with_weights(path: Path, description: Description) -> nn.Module:
    weights: dict[str, Any]
    if path.suffix == ".safetensors":
        weights = safetensors.torch.load_file(path)
    else:
        weights = torch.load(path, map_location="cpu", weights_only=True)
    state: Any = weights.get("state_dict", weights)
    fault = "neither torchvision nor timm has it"
    for network in _networks_named(description.architecture, len(description.class_names)):
        try:
            network.load_state_dict(state)
        except RuntimeError as error:
            fault = " ".join(str(error).split())[:300]
        else:
            return network
    raise UsageError(f"the weights in {path} do not fit the architecture {description.architecture!r}: {fault}")


def _networks_named(name: str, classes: int) -> Iterator[nn.Module]:
    import timm
    import torchvision

    if name in torchvision.models.list_models(torchvision.models):
        yield torchvision.models.get_model(name, num_classes=classes)
    if timm.is_model(name):
        yield timm.create_model(name, num_classes=classes)


def _exported(network: nn.Module, side: int) -> onnx.ModelProto:
    content = io.BytesIO()
    with quietly():  # only the older exporter reads TorchScript
        torch.onnx.export(network, (torch.zeros(1, 3, side, side),), content, opset_version=OPSET, dynamo=False)  # type: ignore[arg-type]
    return onnx.load_from_string(content.getvalue())
