"""Calling torch's ONNX exporter so that it gives the same kind of graph in every release that we support."""

import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import onnx
import torch
from onnxscript import opset18
from torch import Tensor, nn


def onnx_program(
    module: nn.Module, example: tuple[Tensor, ...], translations: Mapping[Any, Any] | None = None, **options: Any
) -> torch.onnx.ONNXProgram:
    """The optimised ONNX form of `module`.

    `translations` gives the ONNX function of each custom operator, and `options` go to `torch.onnx.export`.
    """
    table = dict(translations or {})
    if torch.__version__.startswith("2.6."):
        table[torch.ops.aten._native_batch_norm_legit_no_training.default] = _batch_norm
    with quietly():
        program = torch.onnx.export(
            module, example, dynamo=True, optimize=True, verbose=False, custom_translation_table=table, **options
        )
    assert program is not None
    return program


def without_source_paths(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes the source file of every operation: private paths, and of no use to a reader."""
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.value_info, *graph.initializer, *graph.input, *graph.output]
    for part in parts:
        del part.metadata_props[:]
        part.ClearField("doc_string")
    return model


@contextmanager
def quietly() -> Iterator[None]:
    """The exporter and the quantiser warn at length about their own internals."""
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(logging.NOTSET)


def _batch_norm(
    input: Any, weight: Any, bias: Any, running_mean: Any, running_var: Any, momentum: float, eps: float
) -> Any:
    """Batch normalisation for torch 2.6, which gives it optional outputs that onnxscript's own form does not expect.

    Torch matches these parameters by name.
    """
    outputs = opset18.BatchNormalization(input, weight, bias, running_mean, running_var, epsilon=eps)
    return outputs[0], opset18.Identity(running_mean), opset18.Identity(running_var)
