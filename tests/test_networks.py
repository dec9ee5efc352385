"""One suite for every backbone, decoder and loss."""

import math

import numpy as np
import pytest
import timm
import torch

from gleason import GleasonError
from gleason.labels import CLASS_SETS
from gleason.models.pixel_model import PixelGraph
from gleason.studies.classification import BACKBONES as CLASSIFIERS
from gleason.studies.segmentation import BACKBONES, DECODERS, LOSSES
from gleason.training import load_recipe
from gleason.training.feed import Batch
from gleason.training.networks import Output, build_network
from gleason.training.networks.backbones import dilation_rates
from gleason.training.objectives import losses
from gleason.training.objectives.masks import KeepPatterns, MatchLabels
from gleason.training.onnx.export import Graph, export_float, quantise, with_narrow_weights
from gleason.training.recipe import LossSettings

ALLOWED = torch.from_numpy(CLASS_SETS["patterns"].allowed)
slow = pytest.mark.slow


def network(recipe="segmentation-small", **changes):
    torch.manual_seed(0)
    return build_network(load_recipe(recipe, {"pretrained": False} | changes))


def loss_of(name, logits, allowed, **settings):
    objective = MatchLabels(LossSettings(loss=name, **settings))
    return objective.loss(Output(logits, logits), Batch((), {"allowed": allowed}), torch.ones(()))


def pixels(height, width):
    return torch.randint(256, (2, height, width, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


class AsOnApplesGpu(torch.Tensor):
    """Stands in for hardware that the tests lack. It refuses to pool as that does, until it is copied to the CPU."""

    is_mps = True

    def cpu(self):
        return self.as_subclass(torch.Tensor)

    @classmethod
    def __torch_function__(cls, function, types, args=(), kwargs=None):
        if function is torch.nn.functional.adaptive_avg_pool2d:
            assert not np.mod(args[0].shape[2:], args[1]).any()
        return super().__torch_function__(function, types, args, kwargs)


@pytest.mark.parametrize("decoder", ["paper", "pspnet", "dsrl"])
def test_pooling_to_grids_works_on_apples_gpu_at_odd_sizes(decoder):
    model = network(decoder=decoder)
    output = model(pixels(176, 208).as_subclass(AsOnApplesGpu))
    (output.logits.sum() + output.auxiliary_loss).backward()


@pytest.mark.parametrize("decoder", DECODERS)
@pytest.mark.parametrize("backbone", ["drn", "test_vit", *(pytest.param(name, marks=slow) for name in BACKBONES[1:])])
def test_any_backbone_decoder_and_loss_train_together_at_odd_sizes(backbone, decoder):
    model = network(backbone=backbone, decoder=decoder)
    truth = torch.tensor([1, 2, 3, 4, 5, 255])[torch.arange(2 * 18 * 13).reshape(2, 18, 13) % 6]
    output = model(pixels(71, 50))
    assert output.logits.shape[:2] == (2, 4)
    each = torch.stack([loss_of(loss, output.logits, ALLOWED[truth]) for loss in LOSSES])
    (each.sum() + output.auxiliary_loss).backward()
    assert (each > 0).all()
    assert all(parameter.grad is not None and parameter.grad.isfinite().all() for parameter in model.parameters())


def test_patterns_are_held_only_where_the_label_names_none():
    class Original(torch.nn.Module):
        def forward(self):
            return Output(torch.tensor([0.0, 3, 0, 0]).reshape(1, 4, 1, 1), None)

    def drift(logits, value):
        output = Output(torch.tensor(logits).float().reshape(1, 4, 1, 1), None)
        batch = Batch((), {"allowed": ALLOWED[None, None, [value]]})
        return KeepPatterns(Original()).loss(output, batch, torch.ones(()))

    assert drift([0, 0, 3, 0], 2) > 1
    assert drift([-5, 3, 0, 0], 2) == drift([0, 0, 3, 0], 4) == drift([0, 0, 3, 0], 1) == 0


def export(model):
    graph = Graph(model.eval(), temperature=0.5)
    return graph, export_float(graph)


@pytest.fixture(scope="module")
def compact():
    return export(network("compact", drn_base="resnet18", width=32))


def assert_equal_answers(graph, exported, *sizes):
    predict = PixelGraph(with_narrow_weights(exported, np.float16))
    for size in sizes:
        with torch.no_grad():
            expected = graph(pixels(*size))[0].numpy()
        assert predict(pixels(*size).numpy()).probabilities == pytest.approx(expected, abs=0.02)


@slow
@pytest.mark.ci
def test_the_compact_graph_takes_blocks_of_any_size(compact):
    assert_equal_answers(*compact, (160, 160), (192, 352))


@slow
@pytest.mark.ci
def test_rewriting_the_first_layer_changes_no_answer(compact, monkeypatch):
    _, exported = compact
    calibration, block = [pixels(192, 192).numpy()], pixels(224, 288).numpy()
    rewritten = quantise(exported, calibration)
    monkeypatch.setattr("gleason.training.onnx.export.shorten", lambda graph, even_sides: None)
    plain = quantise(exported, calibration)
    answers = [PixelGraph(graph)(block).probabilities for graph in (rewritten, plain)]
    assert (b"squares" in rewritten, b"squares" in plain) == (True, False)
    assert np.array_equal(*answers)
    assert np.ptp(answers[0][..., 0]) > 0


@slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("backbone", "decoder"),
    [("drn", decoder) for decoder in DECODERS] + [(name, "paper") for name in (*BACKBONES[1:], "test_vit")],
)
def test_the_exported_graph_equals_the_network(backbone, decoder):
    assert_equal_answers(*export(network(backbone=backbone, decoder=decoder, patch=70)), (70, 70))


def test_the_full_size_network_is_the_papers():
    model = network("segmentation-paper")
    assert sum(parameter.numel() for parameter in model.parameters()) == pytest.approx(31e6, rel=0.03)
    first, second = model.encoder.body.layer2[:2]
    assert (first.conv1.stride, first.conv2.stride) == ((2, 2), (1, 1))
    assert (first.conv2.dilation, second.conv2.dilation) == ((2, 2), (3, 3))
    assert model.eval()(pixels(350, 350)).logits.shape == (2, 6, 88, 88)


def test_dilation_rates_round_halves_up():
    assert [dilation_rates(r, n) for r, n in ((2, 3), (3, 3), (1, 2), (5, 4))] == [
        [1, 2, 3],
        [2, 3, 4],
        [1, 1],
        [3, 4, 5, 6],
    ]


def test_dilation_widens_the_receptive_field():
    def field(dilated):
        encoder = network(dilated=dilated).encoder.eval()
        for parameter in encoder.parameters():
            torch.nn.init.constant_(parameter, 0.05)
        images = torch.ones((1, 3, 32, 768), requires_grad=True)
        encoder(images)[-1][0, 0, 0, 24].backward()
        reached = images.grad.abs().sum(dim=(0, 1, 2)).nonzero()
        return reached.max() - reached.min()

    assert field(True) > 1.7 * field(False)


def test_losses_equal_the_values_worked_out_from_the_equations():
    logits, truth = (
        torch.tensor([[0.8, 0.2], [0.4, 0.6], [0.5, 0.5]]).log(),
        torch.eye(2, dtype=torch.bool)[[0, 1, 0]],
    )
    entropy = -(math.log(0.8) + math.log(0.6) + math.log(0.5)) / 3
    dice = 1 - (2 * 1.3 / (2 + 1.05) + 2 * 0.6 / (1 + 0.65)) / 2
    indices = (1.3 / (1.3 + 0.7 * 0.4 + 0.3 * 0.7), 0.6 / (0.6 + 0.7 * 0.7 + 0.3 * 0.4))
    tversky = sum((1 - index) ** (1 / 0.75) for index in indices) / 2
    printed_dice = 1 - (1.6 / 1.68 + 1.2 / 1.52 + 1.0 / 1.5) / 3
    printed_tversky = sum((1 - p) ** (1 / 0.75) for p in (0.8, 0.6, 0.5)) / 3  # the betas cancel
    assert {name: loss(logits, truth).item() for name, loss in losses.LOSSES.items()} == pytest.approx(
        {
            "cross-entropy": entropy,
            "dice": dice,
            "focal-tversky": tversky,
            "hybrid": 0.2 * entropy + 0.2 * dice + 0.6 * tversky,
            "hybrid-printed": 0.2 * entropy + 0.2 * printed_dice + 0.6 * printed_tversky,
        },
        abs=1e-5,
    )


@pytest.mark.parametrize("loss", LOSSES)
def test_unlabelled_pixels_teach_nothing_and_unknown_patterns_only_that_it_is_cancer(loss):
    def gradient(*values):
        logits = torch.zeros((1, 4, 1, len(values)), requires_grad=True)
        loss_of(loss, logits, ALLOWED[torch.tensor([[values]])]).backward()
        return logits.grad[0, :, 0].T

    assert not gradient(255, 0).any()
    assert not gradient(3, 255)[1].any()
    benign, *patterns = gradient(2)[0].tolist()
    assert benign > 0 > patterns[0]
    assert patterns == pytest.approx([patterns[0]] * 3)


def test_only_a_share_of_benign_looking_cancer_pixels_may_be_benign():
    benign = torch.tensor([0.9, 0.8, 0.7, 0.2, 0.99])
    logits = torch.column_stack([benign, *[(1 - benign) / 3] * 3]).log()
    for share, doubted in ((0, 0), (0.5, 2), (0.99, 3)):
        allowed = losses.allow_label_noise(logits, ALLOWED[[3, 3, 3, 3, 1]], share)
        assert allowed[:4, 0].tolist() == [True] * doubted + [False] * (4 - doubted)


@pytest.mark.parametrize("cost", [1, 5])
def test_tissue_that_is_as_often_cancer_as_benign_is_learnt_by_the_cost_of_a_miss(cost):
    logits = torch.zeros(4, requires_grad=True)
    optimiser = torch.optim.SGD([logits], 1)
    for _ in range(100):
        optimiser.zero_grad()
        cells = logits.expand(2, 4)[..., None, None]
        loss_of("cross-entropy", cells, ALLOWED[[1, 2]][:, None, None], miss_cost=cost).backward()
        optimiser.step()
    assert logits.softmax(0)[0].item() == pytest.approx(1 / (1 + cost), abs=0.01)


def test_missing_weights_are_an_error_and_a_local_file_serves(tmp_path):
    with pytest.raises(GleasonError, match=r"cannot load the pretrained weights.*pretrained=false"):
        network(pretrained=True, weights=str(tmp_path / "weights.pth"))
    source = timm.create_model("resnet18")
    torch.save(source.state_dict(), tmp_path / "weights.pth")
    loaded = network(pretrained=True, weights=str(tmp_path / "weights.pth"))
    assert torch.equal(loaded.encoder.body.layer3[1].conv2.weight, source.layer3[1].conv2.weight)


@slow
@pytest.mark.ci
@pytest.mark.parametrize(
    ("backbone", "size"), list(zip(CLASSIFIERS, (224, 240, 260, 300, 380, 456, 299, 299, 331, *[224] * 6), strict=True))
)
def test_each_of_the_15_classifiers_exports_at_the_papers_input_size(backbone, size):
    model = network("classification-paper", backbone=backbone)
    assert (model.tiling.tile, model.tiling.mpp * size) == (size, pytest.approx(187.5))
    assert_equal_answers(*export(model), (size, size))
