"""Rewriting the start of an int8 graph so that it needs a quarter less memory, and gives the very same answers."""

import numpy as np
import onnx
from onnx.numpy_helper import from_array, to_array

# (batch, rows, columns, 4) to (batch, rows / 2, columns / 2, 16). A side of -1 takes whatever is left.
_SQUARES = """
squares (uint8 pixels) => (uint8 squares) {
    squares_axes = Constant <value_ints = [0, 1, 3, 2, 3]> ()
    squares_divisors = Constant <value_ints = [1, 2, 2, 2, -4]> ()
    squares_last_shape = Constant <value_ints = [0, 0, 0, 16]> ()
    squares_sides = Shape (pixels)
    squares_whole_sides = Gather (squares_sides, squares_axes)
    squares_first_shape = Div (squares_whole_sides, squares_divisors)
    squares_in_pairs = Reshape (pixels, squares_first_shape)
    squares_apart = Transpose <perm = [0, 1, 3, 2, 4]> (squares_in_pairs)
    squares = Reshape (squares_apart, squares_last_shape)
}
"""


def shorten(graph: onnx.GraphProto, even_sides: bool) -> None:
    """Pixels go to floating point, are centred, and come back as the same bytes. Skip that, where it is exact."""
    constants = {stored.name: stored for stored in graph.initializer}
    user_of = {node.input[0]: node for node in graph.node if node.input and node.op_type != "Shape"}
    chain = [user_of["pixels"]]
    while len(chain) < 6:
        chain.append(user_of[chain[-1].output[0]])
    if [node.op_type for node in chain] != ["Cast", "Sub", "Transpose", "QuantizeLinear", "DequantizeLinear", "Conv"]:
        return
    cast, centring, transpose, to_bytes, from_bytes, conv = chain
    centre, scale, zero = (to_array(constants[name]) for name in (centring.input[1], *to_bytes.input[1:]))
    if scale != 1 or zero != centre:
        return
    transpose.input[0], transpose.output[0] = "pixels", from_bytes.input[0]
    for node in (cast, centring, to_bytes):
        graph.node.remove(node)
    graph.initializer.remove(constants[centring.input[1]])
    weights = constants[next(node for node in graph.node if conv.input[1] in node.output).input[0]]
    if even_sides and _on_squares(conv, weights):
        transpose.input[0] = "squares"
        for position, node in enumerate(onnx.parser.parse_graph(_SQUARES).node):
            graph.node.insert(position, node)
        del graph.value_info[:]  # some of the shapes noted there no longer hold


def _on_squares(conv: onnx.NodeProto, weights: onnx.TensorProto) -> bool:
    """If `conv` is a ResNet's 7x7 of stride 2, make it a 4x4 over squares of 2x2 pixels.

    ONNX Runtime lists an address for every tap of every output, which at 49 taps is most of its memory.
    """
    settings = {each.name: each.ints for each in conv.attribute}
    if (weights.dims[1:], settings.get("strides"), settings.get("pads")) != ([4, 7, 7], [2, 2], [3] * 4):
        return False
    kernels = np.pad(to_array(weights), ((0, 0), (0, 0), (1, 0), (1, 0))).reshape(-1, 4, 4, 2, 4, 2)
    weights.CopyFrom(from_array(kernels.transpose(0, 3, 5, 1, 2, 4).reshape(-1, 16, 4, 4), weights.name))
    del conv.attribute[:]
    conv.attribute.append(onnx.helper.make_attribute("pads", [2, 2, 1, 1]))
    return True
