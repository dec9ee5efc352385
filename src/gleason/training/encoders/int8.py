"""A transformer's linear layers in int8.

A few channels of a transformer's activations are far larger than the rest, and would leave those no precision. So each
channel is first scaled down, and its weights up by as much (SmoothQuant; Xiao et al., arXiv 2211.10438).
"""

from collections.abc import Iterable
from functools import partial

import torch
from onnxscript import FLOAT, INT8, opset18, script
from onnxscript.values import Opset
from torch import Tensor, nn
from torch.nn import functional

_MICROSOFT = Opset("com.microsoft", 1)
_SMOOTHING = 0.7  # how much of the activations' unevenness moves to the weights
_EXACT_LAYERS = 6  # those of the first block, which see nearly raw pixels and would cause most of the error


def quantise_linear_layers(network: nn.Module, calibration: Iterable[Tensor]) -> None:
    """Replace the linear layers of `network` by int8 ones, for export with `TRANSLATIONS`."""
    extremes = _input_extremes(network, calibration)
    for name in list(extremes)[_EXACT_LAYERS:]:
        layer = network.get_submodule(name)
        assert isinstance(layer, nn.Linear)
        network.set_submodule(name, _Int8Linear(layer, extremes[name]))


def _input_extremes(network: nn.Module, calibration: Iterable[Tensor]) -> dict[str, Tensor]:
    """The largest magnitude of each input channel of each linear layer, in the order in which the layers run."""
    extremes: dict[str, Tensor] = {}

    def note(name: str, layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        seen = inputs[0].abs().flatten(0, -2).amax(dim=0)
        extremes[name] = torch.maximum(seen, extremes.get(name, seen))

    layers = {name: layer for name, layer in network.named_modules() if type(layer) is nn.Linear}
    hooks = [layer.register_forward_pre_hook(partial(note, name)) for name, layer in layers.items()]
    for batch in calibration:
        network(batch)
    for hook in hooks:
        hook.remove()
    return extremes


def _step_sizes(weights: Tensor) -> Tensor:
    """For each output, the finest step at which no two neighbouring weights of one sign sum to over 128 steps.

    x86 processors without VNNI add each such pair of products in 16 bits, which any more could overflow.
    """
    pairs = functional.pad(weights, (0, weights.shape[1] % 2)).unflatten(1, (-1, 2))
    largest = torch.maximum(pairs.clamp(min=0).sum(dim=2), -pairs.clamp(max=0).sum(dim=2)).amax(dim=1)
    return largest.clamp(min=1e-12) / 127  # rounding may add one


class _Int8Linear(nn.Module):
    def __init__(self, layer: nn.Linear, extremes: Tensor) -> None:
        super().__init__()
        extremes = extremes.clamp(min=max(1e-3, float(extremes.median())))  # real tissue may wake a quiet channel
        scales = extremes**_SMOOTHING / layer.weight.norm(dim=0).clamp(min=1e-5) ** (1 - _SMOOTHING)
        weights = layer.weight * scales
        step_sizes = _step_sizes(weights)
        self.smoothing = nn.Buffer(1 / scales)
        self.steps = nn.Buffer((weights.T / step_sizes).round().to(torch.int8).contiguous())
        self.step_sizes = nn.Buffer(step_sizes)
        self.offsets = nn.Buffer(torch.zeros_like(step_sizes) if layer.bias is None else layer.bias.detach())

    def forward(self, inputs: Tensor) -> Tensor:
        return _int8_linear(inputs * self.smoothing, self.steps, self.step_sizes, self.offsets)


@torch.library.custom_op("gleason::int8_linear", mutates_args=())
def _int8_linear(inputs: Tensor, steps: Tensor, step_sizes: Tensor, offsets: Tensor) -> Tensor:
    """One operator to the exporter, so that it can become ONNX Runtime's own."""
    return inputs @ steps.to(inputs.dtype) * step_sizes + offsets


@_int8_linear.register_fake
def _int8_linear_shape(inputs: Tensor, steps: Tensor, step_sizes: Tensor, offsets: Tensor) -> Tensor:
    return inputs.new_empty((*inputs.shape[:-1], len(offsets)))


@script(default_opset=opset18)
def _int8_linear_in_onnx(inputs: FLOAT, steps: INT8, step_sizes: FLOAT, offsets: FLOAT) -> FLOAT:
    return _MICROSOFT.DynamicQuantizeMatMul(inputs, steps, step_sizes, None, offsets)


TRANSLATIONS = {torch.ops.gleason.int8_linear.default: _int8_linear_in_onnx}
"""What the exporter needs to know of a quantised network."""
