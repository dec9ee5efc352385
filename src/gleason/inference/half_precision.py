"""Rewriting a graph so that its convolutions run in half precision, at which a GPU is about twice as fast."""

import onnx
from onnx import TensorProto, helper

# These lose little in half precision, and would otherwise force a cast between every two convolutions.
_BETWEEN_CONVOLUTIONS = {"Add", "AveragePool", "Concat", "MaxPool", "Relu"}


def in_half_precision(graph: bytes) -> bytes:
    """`graph` with the same inputs and outputs. All else that it computes, such as the softmax, stays as it was."""
    model = onnx.load_from_string(graph)
    nodes: list[onnx.NodeProto] = []
    computed_in_half: set[str] = set()
    with_both_forms: set[str] = set()

    def as_half(name: str) -> str:
        if name not in computed_in_half and name not in with_both_forms:
            nodes.append(helper.make_node("Cast", [name], [f"{name}.half"], to=TensorProto.FLOAT16))
            with_both_forms.add(name)
        return f"{name}.half"

    def restore(name: str) -> None:
        if name in computed_in_half and name not in with_both_forms:
            nodes.append(helper.make_node("Cast", [f"{name}.half"], [name], to=TensorProto.FLOAT))
            with_both_forms.add(name)

    if any(attribute.HasField("g") for node in model.graph.node for attribute in node.attribute):
        return graph  # a branch or a loop may read any value without naming it as an input
    for node in model.graph.node:
        follows_convolution = node.op_type in _BETWEEN_CONVOLUTIONS and computed_in_half.intersection(node.input)
        if (node.op_type == "Conv" or follows_convolution) and len(node.output) == 1:
            node.input[:] = [name and as_half(name) for name in node.input]
            computed_in_half.add(node.output[0])
            node.output[0] += ".half"
        else:
            for name in node.input:
                restore(name)
        nodes.append(node)
    for output in model.graph.output:
        restore(output.name)
    model.graph.CopyFrom(
        helper.make_graph(nodes, model.graph.name, model.graph.input, model.graph.output, model.graph.initializer)
    )
    return model.SerializeToString()
