"""Wrapping a foreign classifier so that it takes pixels and gives our classes, as any bundle's graph does."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from gleason.errors import UsageError
from gleason.files import StrPath
from gleason.geometry import Array
from gleason.inference.graphs import open_graph
from gleason.inference.tiling import Tiling
from gleason.models import Bundle
from gleason.models.bundle import FLOAT_GRAPH, require_no_bundle
from gleason.results import ModelInfo
from gleason.training.bundles import write_bundle
from gleason.training.converting.description import Description, map_classes, read_description
from gleason.training.converting.networks import load_classifier

_MODEL_FILES = ("*.onnx", "torchscript_model.pt", "*.safetensors", "*.pt", "*.pth", "pytorch_model.bin")


def convert(
    source: StrPath, out: StrPath, description: StrPath | None = None, classes: Mapping[str, str] | None = None
) -> Bundle:
    """Write the bundle `out` from a WSInfer folder, or from a model's file with a description beside it.

    `classes` gives the meaning of any class whose name is not recognised. Converting TorchScript runs its code.
    """
    source, out = Path(source), Path(out)
    require_no_bundle(out)
    file = _model_file(source)
    own_description = file.with_suffix(".json")
    beside = own_description if own_description.exists() else file.with_name("config.json")
    described = read_description(Path(description or beside))
    our_classes, class_matrix = map_classes(described.class_names, classes or {})
    graph = _wrapped(load_classifier(file, described), described, class_matrix)
    name = source.resolve().name if source.is_dir() else source.stem
    return write_bundle(
        out,
        {FLOAT_GRAPH: graph.SerializeToString()},
        ModelInfo(name=name, task="classification", class_set=our_classes.name),
        licence=described.licence,
        architecture={"backbone": described.architecture or None, "converted_classes": [*described.class_names]},
        tiling=Tiling.fixed(described.spacing_um_px, described.patch_size_pixels),
    )


def _model_file(source: Path) -> Path:
    """In a folder, a whole model is preferred to bare weights, whose architecture may be its makers' own."""
    if source.is_file():
        return source
    for pattern in _MODEL_FILES:
        found = sorted(source.glob(pattern))
        if len(found) > 1:
            raise UsageError(f"{source} holds both {found[0].name} and {found[1].name}; name the one to convert")
        if found:
            return found[0]
    raise UsageError(f"{source} is neither a model's file nor a folder with one ({', '.join(_MODEL_FILES)})")


def _wrapped(classifier: onnx.ModelProto, description: Description, class_matrix: Array) -> onnx.ModelProto:
    """A graph from one tile's bytes to the outputs of a `Prediction`."""
    inner = onnx.compose.add_prefix(classifier, "classifier.")
    weights = {stored.name for stored in inner.graph.initializer}
    inputs = [each for each in inner.graph.input if each.name not in weights]
    if len(inputs) != 1:
        raise UsageError(f"a classifier takes one input, the image, and this takes {len(inputs)}")
    is_channels_last = [side.dim_value for side in inputs[0].type.tensor_type.shape.dim][-1:] == [3]
    side, tile, count = description.side, description.patch_size_pixels, class_matrix.shape[1]
    gives_probabilities = _gives_probabilities(inner, inputs[0].name, is_channels_last, description)

    constants = {
        "colours": np.arange(3),
        "size": np.array([1, 3, side, side]),
        "mean": 255 * np.array(description.mean, np.float32)[:, None, None],
        "std": 255 * np.array(description.std, np.float32)[:, None, None],
        "classes": class_matrix,
        "shape": np.array([1, 1, 1, count]),
    }
    node = helper.make_node
    before = [
        node("Gather", ["pixels", "colours"], ["rgb"], axis=3),
        node("Transpose", ["rgb"], ["planes"], perm=[0, 3, 1, 2]),
        node("Cast", ["planes"], ["floats"], to=TensorProto.FLOAT),
        node("Resize", ["floats", "", "", "size"], ["resized"], mode="linear", antialias=1),
        node("Sub", ["resized", "mean"], ["centred"]),
        node("Div", ["centred", "std"], ["image"]),
        node("Transpose", ["image"], [inputs[0].name], perm=[0, 2, 3, 1] if is_channels_last else [0, 1, 2, 3]),
    ]
    after = [
        node("Identity" if gives_probabilities else "Softmax", [inner.graph.output[0].name], ["its_classes"]),
        node("MatMul", ["its_classes", "classes"], ["our_classes"]),
        node("Reshape", ["our_classes", "shape"], ["probabilities"]),
        # Its training tissue is not known, so nothing can be told to be unlike it.
        node("Constant", [], ["novelty"], value=numpy_helper.from_array(np.zeros((1, 1, 1), np.float32))),
    ]
    graph = helper.make_graph(
        [*before, *inner.graph.node, *after],
        "converted",
        [helper.make_tensor_value_info("pixels", TensorProto.UINT8, [1, tile, tile, 4])],
        [
            helper.make_tensor_value_info("probabilities", TensorProto.FLOAT, [1, 1, 1, count]),
            helper.make_tensor_value_info("novelty", TensorProto.FLOAT, [1, 1, 1]),
        ],
        [*inner.graph.initializer, *(numpy_helper.from_array(value, name) for name, value in constants.items())],
    )
    return helper.make_model(
        graph, opset_imports=inner.opset_import, functions=inner.functions, ir_version=max(inner.ir_version, 8)
    )


def _gives_probabilities(
    classifier: onnx.ModelProto, input_name: str, is_channels_last: bool, description: Description
) -> bool:
    """Whether its outputs are probabilities already, not logits. Raises UsageError if it is not as described."""
    answer = classifier.graph.output[0].name
    if any(node.op_type == "Sigmoid" and answer in node.output for node in classifier.graph.node):
        raise UsageError("the model judges each class apart, by a sigmoid; it must give logits, or a softmax of them")
    side, count = description.side, len(description.class_names)
    shape = (1, side, side, 3) if is_channels_last else (1, 3, side, side)
    session, images = open_graph(classifier.SerializeToString()), np.random.default_rng(0).normal(size=(2, *shape))
    try:
        outputs = np.array([session.run(None, {input_name: image.astype(np.float32)})[0] for image in images])
    except Exception as error:  # ONNX Runtime's error types share no narrower base
        raise UsageError(f"the model does not take one image of {side} pixels, as described: {error}") from error
    if outputs.shape[1:] != (1, count):
        raise UsageError(f"the model's output has the shape {outputs.shape[1:]}, not (1, {count}) for {count} classes")
    return bool((outputs >= 0).all() and np.allclose(outputs.sum(axis=-1), 1, atol=1e-3))
