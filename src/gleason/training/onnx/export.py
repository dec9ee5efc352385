"""From a torch network to an int8 ONNX graph."""

import copy
import math
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar

import numpy as np
import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional

from gleason.geometry import Array
from gleason.inference.graphs import with_fourth_channel
from gleason.inference.sessions import import_runtime
from gleason.training.networks import Segmenter, TorchNetwork
from gleason.training.networks.common import Normalise, resize
from gleason.training.networks.novelty import MahalanobisDistance
from gleason.training.onnx.first_layer import shorten
from gleason.training.onnx.program import onnx_program, quietly, without_source_paths

Module = TypeVar("Module", bound=nn.Module)

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_BETWEEN = ("Add", "Clip", "Concat", "MaxPool", "Relu")


class Graph(nn.Module):
    """What a bundle runs: RGB bytes in; the core's probabilities, novelty and pooled features out, channels last."""

    def __init__(
        self, network: TorchNetwork, temperature: float = 1.0, distances: Sequence[MahalanobisDistance] = ()
    ) -> None:
        """`distances` are one for each of the encoder's maps, and novelty is the largest of them.

        The deepest map alone would not do: it has learnt to ignore most of what sets another organ apart.
        """
        super().__init__()
        self.network, self.temperature, self.novelty = network, temperature, nn.ModuleList(distances)

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        logits, features = self.logits_and_features(pixels)
        novelty = torch.zeros_like(features[-1][..., 0])
        for distance, vectors in zip(self.novelty, features, strict=False):
            novelty = novelty.maximum(distance(vectors))
        return (logits.float() / self.temperature).permute(0, 2, 3, 1).softmax(dim=3), novelty, features[-1]

    def logits_and_features(self, pixels: Tensor) -> tuple[Tensor, list[Tensor]]:
        """The core's logits, and each of the encoder's maps with a vector for each square, channels last."""
        tiling, output = self.network.tiling, self.network(pixels)
        maps = output.maps
        if tiling.is_fixed or not isinstance(self.network, Segmenter):
            cells = tiling.core // tiling.stride
            logits = resize(output.logits, (cells, cells))
            pooled = [each.mean(dim=(2, 3), keepdim=True) for each in maps]
        else:
            logits = resize(output.logits, (pixels.shape[1] // tiling.stride, pixels.shape[2] // tiling.stride))
            logits = _trimmed(logits, tiling.margin // tiling.stride)
            reduced = [functional.avg_pool2d(each, 2 ** (len(maps) - depth)) for depth, each in enumerate(maps[:-1], 1)]
            # A cell for each square, which takes in a little of its neighbours: several glands say more than one.
            square, margin = (size // self.network.feature_stride for size in (tiling.square, tiling.margin))
            pooled = [
                functional.avg_pool2d(_trimmed(each, margin - 1), square + 2, square) for each in (*reduced, maps[-1])
            ]
        return logits, [each.float().permute(0, 2, 3, 1) for each in pooled]


def _trimmed(maps: Tensor, margin: int) -> Tensor:
    return maps[..., margin:-margin, margin:-margin] if margin else maps


def with_fast_stem(graph: Module) -> Module:
    """A copy for pixels with a fourth, ignored channel, with their normalisation folded into the first layer.

    ONNX Runtime's fast int8 convolution needs channels in fours, and arithmetic per channel on pixels is slow.
    """
    graph = copy.deepcopy(graph).cpu().eval()
    normalise = next(module for module in graph.modules() if isinstance(module, Normalise))
    stem = next(module for module in graph.modules() if isinstance(module, nn.Conv2d) and module.in_channels == 3)
    centre = normalise.mean.mean().round()
    weight = stem.weight.detach() / normalise.std[:, None, None]
    bias = (weight * (centre - normalise.mean)[:, None, None]).sum(dim=(1, 2, 3))
    stem.bias = nn.Parameter(bias if stem.bias is None else bias + stem.bias.detach())
    stem.weight, stem.in_channels = nn.Parameter(functional.pad(weight, (0, 0, 0, 0, 0, 1)).contiguous()), 4
    normalise.mean, normalise.std = nn.Buffer(centre, persistent=False), nn.Buffer(torch.tensor(1.0), persistent=False)
    return graph


def export_float(graph: Graph) -> onnx.ModelProto:
    tiling = graph.network.tiling
    side = tiling.tile if tiling.is_fixed else 2 * tiling.margin + 4 * tiling.square
    axes: dict[int, object] = {0: torch.export.Dim("batch")}
    if not tiling.is_fixed:
        fewest = 2 * tiling.margin // tiling.square + 2
        axes |= {
            axis: tiling.square * torch.export.Dim(name, min=fewest) for axis, name in ((1, "rows"), (2, "columns"))
        }
    program = onnx_program(
        with_fast_stem(graph),
        (torch.zeros((2, side, side, 4), dtype=torch.uint8),),
        input_names=["pixels"],
        output_names=["probabilities", "novelty", "features"],
        dynamic_shapes=[axes],
    )
    return without_source_paths(program.model_proto)


def quantise(model: onnx.ModelProto, calibration: Sequence[Array]) -> bytes:
    """Weights and activations in int8, with ranges measured on batches of real tissue."""
    import_runtime()
    from onnxruntime import quantization

    class Batches(quantization.CalibrationDataReader):
        batches = iter(calibration)

        def get_next(self) -> dict[str, Array] | None:
            return next(({"pixels": with_fourth_channel(batch)} for batch in self.batches), None)

    model = copy.deepcopy(model)
    for stored in _weights(model, ["Conv"]):  # onto the quantiser's own grid, which it then only reads off
        steps, scale = _in_steps(stored, 64)
        stored.CopyFrom(onnx.numpy_helper.from_array(_rounded(steps) * scale, stored.name))
    with tempfile.TemporaryDirectory() as folder, quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(model, source)
        quantization.quantize_static(
            source,
            target,
            Batches(),
            op_types_to_quantize=[*_WEIGHTED, *_BETWEEN],
            nodes_to_exclude=[node.name for node in model.graph.node if "novelty." in " ".join(node.input)],
            per_channel=True,
            # 7-bit weights: x86 processors without VNNI sum pairs of products in 16 bits, and 8 would overflow.
            reduce_range=True,
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QInt8,
        )
        quantised = onnx.load(target)
    shorten(quantised.graph, even_sides=all(side % 2 == 0 for side in calibration[0].shape[1:3]))
    return quantised.SerializeToString()


def with_narrow_weights(model: onnx.ModelProto, dtype: type[np.int8] | type[np.float16]) -> bytes:
    """A graph that computes in floating point, but stores its weights as `dtype` with a scale per channel."""
    model = copy.deepcopy(model)
    for stored in _weights(model):
        name = stored.name
        steps, scale = _in_steps(stored, 127)
        narrow = _rounded(steps) if dtype is np.int8 else steps
        stored.CopyFrom(onnx.numpy_helper.from_array(narrow.astype(dtype), f"{name}.narrow"))
        model.graph.initializer.append(onnx.numpy_helper.from_array(scale, f"{name}.scale"))
        # Cast and Mul, unlike DequantizeLinear, are folded away once when the graph is loaded.
        cast = onnx.helper.make_node("Cast", [f"{name}.narrow"], [f"{name}.cast"], to=onnx.TensorProto.FLOAT)
        model.graph.node.insert(0, onnx.helper.make_node("Mul", [f"{name}.cast", f"{name}.scale"], [name]))
        model.graph.node.insert(0, cast)
    return model.SerializeToString()


def _weights(model: onnx.ModelProto, operations: Sequence[str] = _WEIGHTED) -> list[onnx.TensorProto]:
    names = {node.input[1] for node in model.graph.node if node.op_type in operations}
    return [stored for stored in model.graph.initializer if stored.name in names]


def _in_steps(stored: onnx.TensorProto, largest: int) -> tuple[Array, Array]:
    """Weights divided by a scale per output channel that makes each one's extreme `largest`, and that scale."""
    weights = onnx.numpy_helper.to_array(stored)
    extremes = np.abs(weights).max(axis=tuple(range(1, weights.ndim)), keepdims=True)
    scale = (extremes / largest).clip(min=1e-12)
    return weights / scale, scale


def _rounded(steps: Array) -> Array:
    """Round so that each kernel keeps its sum: neighbouring inputs are alike, so its errors then cancel."""
    taps = math.prod(steps.shape[2:])
    kernels = steps.reshape(-1, taps if taps > 1 else steps.shape[1])
    floors = np.floor(kernels)
    fractions = kernels - floors
    ranks = np.argsort(np.argsort(-fractions, axis=1), axis=1)
    return (floors + (ranks < fractions.sum(axis=1, keepdims=True).round())).reshape(steps.shape)
