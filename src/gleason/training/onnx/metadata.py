"""Keeping a machine's own details out of the graphs that bundles hold."""

from typing import Any

import onnx


def without_source_paths(model: onnx.ModelProto) -> onnx.ModelProto:
    """The exporter notes the source file of every operation: private paths, and of no use to a reader."""
    graph = model.graph
    parts: list[Any] = [model, graph, *graph.node, *graph.value_info, *graph.initializer, *graph.input, *graph.output]
    for part in parts:
        del part.metadata_props[:]
        part.ClearField("doc_string")
    return model
