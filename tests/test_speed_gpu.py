"""The GPU's path, with ONNX Runtime's CPU provider standing in for the device."""

import numpy as np
import onnx
import pytest
from helpers import save

import gleason
from gleason.errors import BundleError
from gleason.inference import gpu
from gleason.inference.graphs import open_graph
from gleason.inference.half_precision import in_half_precision
from gleason.inference.tiling import Tiling
from gleason.models import load_bundle


@pytest.fixture
def device(monkeypatch):
    """The stand-in. Only this process has it: a worker that opened a session of its own would find no GPU."""
    monkeypatch.setattr(gpu, "PROVIDER", "CPUExecutionProvider")


def test_workers_grade_through_their_parents_device_as_the_cpu_does(device, core_pixels, tmp_path):
    images = [save(tmp_path / f"{x}.png", core_pixels[200:700, x : x + 700]) for x in (700, 1500)]
    on_device = gleason.grade_cohort(images, tmp_path / "out", 1, device="cuda", cores=2)
    model = gleason.load_model()
    for result, image in zip(on_device.values(), images, strict=True):
        plain = gleason.grade(image, 1, model=model)
        assert (result.status, result.score) == ("graded", plain.score)
        assert result.tumour_mm2 == pytest.approx(plain.tumour_mm2, rel=0.03)
    assert any(result.tumour_mm2 for result in on_device.values())


class Means:
    """A graph whose answer for each cell is its mean, with one for each square beside it."""

    def __init__(self, tiling):
        self.tiling, self.shapes = tiling, set()

    def run(self, names, inputs):
        pixels, margin = inputs["pixels"], self.tiling.margin
        self.shapes.add(pixels.shape)
        core = pixels[:, margin : pixels.shape[1] - margin, margin : pixels.shape[2] - margin]

        def means(side):
            return core.reshape(len(core), -1, side, core.shape[2] // side, side, 4).mean(axis=(2, 4))

        return [means(self.tiling.stride), means(self.tiling.square)[..., 0]]


@pytest.mark.parametrize("tiling", [Tiling(mpp=1, tile=60, margin=6, stride=4, square=8), Tiling.fixed(1, 24)])
def test_any_blocks_go_in_one_shape_and_get_their_own_answers(tiling):
    random, graph = np.random.default_rng(0), Means(tiling)
    session = gpu.OneShape(graph, tiling, batch=3)
    for count in range(1, 12):
        height, width = random.integers(1, 14, 2) * tiling.square + 2 * tiling.margin
        inputs = {"pixels": random.integers(256, size=(count, height, width, 4), dtype=np.uint8)}
        for found, expected in zip(session.run(["a", "b"], inputs), Means(tiling).run([], inputs), strict=True):
            assert np.array_equal(found, expected)
    assert graph.shapes == {(3, tiling.tile, tiling.tile, 4)}


def test_every_convolution_runs_in_half_precision_with_no_cast_between():
    model = onnx.load_from_string(in_half_precision(load_bundle().graph("cuda")))
    onnx.checker.check_model(model)
    graph = onnx.shape_inference.infer_shapes(model, check_type=True, strict_mode=True).graph
    types = {value.name: value.type.tensor_type.elem_type for value in (*graph.value_info, *graph.output)}
    assert {types[node.output[0]] for node in graph.node if node.op_type == "Conv"} == {onnx.TensorProto.FLOAT16}
    assert {types[output.name] for output in graph.output} == {onnx.TensorProto.FLOAT}
    convolved = {node.output[0] for node in graph.node if node.op_type == "Conv"}
    activated = {node.output[0] for node in graph.node if node.op_type == "Relu"}
    cast = {node.output[0] for node in graph.node if node.op_type == "Cast" and node.input[0] in convolved | activated}
    assert not any(node.input[0] in cast for node in graph.node if node.op_type == "Conv")


def test_an_overflow_is_an_error_and_not_a_grade(device):
    text = """<ir_version: 8, opset_import: ["" : 18]>
    huge (uint8[1, 16, 16, 4] pixels) => (float[1, 1, 16, 4] probabilities) <float[1, 1, 1, 1] weight = {1e6}> {
        floats = Cast <to = 1> (pixels)
        axes = Constant <value_ints = [1]> ()
        row = ReduceMax (floats, axes)
        probabilities = Conv (row, weight)
    }"""
    session = open_graph(onnx.parser.parse_model(text).SerializeToString(), "cuda", Tiling.fixed(1, 16))
    with pytest.raises(BundleError, match="--device cpu"):
        session.run(["probabilities"], {"pixels": np.ones((1, 16, 16, 4), np.uint8)})
