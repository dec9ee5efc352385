"""Converting other people's classifiers."""

import json

import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import paint
from PIL import Image
from torch.jit._script import script

import gleason
from gleason.errors import UsageError
from gleason.training.converting.convert import convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")

WSINFER = {
    "spec_version": "1.0",
    "architecture": "test_resnet",
    "num_classes": 3,
    "class_names": ["Grade3", "Grade4or5", "Benign"],
    "patch_size_pixels": 175,
    "spacing_um_px": 1,
    "transform": [
        {"name": "Resize", "arguments": {"size": 96}},
        {"name": "ToTensor"},
        {"name": "Normalize", "arguments": {"mean": [0.6, 0.4, 0.5], "std": [0.1, 0.2, 0.3]}},
    ],
}


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    return timm.create_model("test_resnet", num_classes=3).eval().requires_grad_(False)


class AsInKeras(torch.nn.Module):
    """Channels last, and probabilities in place of logits."""

    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images):
        return self.network(images.permute(0, 3, 1, 2)).softmax(dim=1)


def write_model(folder, network, form, **changes):
    (folder / "config.json").write_text(json.dumps(WSINFER | changes))
    if form == "torchscript":
        script(network).save(folder / "torchscript_model.pt")
    elif form == "safetensors":
        safetensors.torch.save_file(network.state_dict(), folder / "model.safetensors")
    elif form == "pickled weights":
        torch.save(network.state_dict(), folder / "pytorch_model.bin")
    else:
        example = (torch.zeros(1, 96, 96, 3),)
        torch.onnx.export(AsInKeras(network).eval(), example, folder / "model.onnx", opset_version=13, dynamo=False)
        short = {key: WSINFER[key] for key in ("class_names", "patch_size_pixels", "spacing_um_px")}
        (folder / "model.json").write_text(
            json.dumps(short | WSINFER["transform"][2]["arguments"] | {"input_size": 96})
        )


@pytest.mark.parametrize("form", ["torchscript", "safetensors", "pickled weights", "onnx"])
def test_a_converted_model_gives_the_original_s_probabilities_by_class_name(tmp_path, cli, network, core_pixels, form):
    write_model(tmp_path, network, form)
    finished = cli("convert", tmp_path, "-o", tmp_path / "bundle")
    assert finished.status == 0, finished.text
    tiles = np.stack([core_pixels[300:475, x : x + 175] for x in (0, 300, 1800)])
    resized = np.stack([Image.fromarray(tile).resize((96, 96), Image.Resampling.BILINEAR) for tile in tiles])
    images = (resized / 255 - [0.6, 0.4, 0.5]) / [0.1, 0.2, 0.3]
    logits = network(torch.from_numpy(images).float().permute(0, 3, 1, 2))
    model = gleason.load_model(tmp_path / "bundle")
    assert model.classes.names == ["benign", "3", "4_or_5"]
    assert np.allclose(model.predict(tiles).probabilities[:, 0, 0], logits.softmax(dim=1)[:, [2, 0, 1]], atol=5e-4)
    assert {path.name for path in (tmp_path / "bundle").iterdir()} == {"card.json", "model.float.onnx"}


def test_torchscript_is_said_to_run_and_its_bundle_grades(tmp_path, network, core_slide, caplog):
    write_model(tmp_path, network, "torchscript", class_names=["GG3", "high", "Benign"])
    with pytest.raises(UsageError, match=r"GG3 as nothing known.*--class"):
        convert(tmp_path, tmp_path / "bundle")
    assert not caplog.text
    convert(tmp_path, tmp_path / "bundle", classes={"GG3": "3", "high": "4 or 5"})
    assert "runs its code" in caplog.text
    assert gleason.grade(core_slide, model=tmp_path / "bundle").status == "graded"
    with pytest.raises(UsageError, match="is a bundle already"):
        convert(tmp_path, tmp_path / "bundle")


class FindsBlue(torch.nn.Module):
    """Pattern 3, or else an artefact where a tile is bluer than it is red."""

    def forward(self, images):
        blueness = (images[:, 2] - images[:, 0]).mean(dim=(1, 2))[:, None]
        return torch.cat([blueness * 0 + 3, blueness * 0, blueness * 0, 1000 * blueness], dim=1)


def test_a_class_to_ignore_counts_as_unexamined(tmp_path, cli):
    names = ["Grade3", "Grade4or5", "Benign", "Fold"]
    write_model(tmp_path, FindsBlue(), "torchscript", class_names=names, transform=[], patch_size_pixels=128)
    assert cli("convert", tmp_path, "-o", tmp_path / "bundle", "--class", "Fold=ignore").status == 0
    pixels = paint(np.ones((64, 160), np.uint8))
    pixels[:, :192, 0] -= 30
    result = gleason.grade(pixels, 2, model=tmp_path / "bundle")
    assert result.unexamined_mm2 == {"artefact": pytest.approx(0.384 * 0.512, rel=0.05)}
    assert result.tumour_mm2 == result.tissue_mm2 == pytest.approx(0.896 * 0.512, rel=0.05)
    assert any("artefact" in reason.text for reason in result.review_reasons)


def test_a_model_that_judges_each_class_apart_is_refused(tmp_path):
    layers = (torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Sigmoid())
    write_model(tmp_path, torch.nn.Sequential(*layers), "torchscript")
    with pytest.raises(UsageError, match="sigmoid"):
        convert(tmp_path, tmp_path / "bundle")


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"architecture": "test_vit"}, "do not fit the architecture"),
        ({"transform": [{"name": "CenterCrop"}]}, "Resize"),
        ({"transform": None}, "mean: Field required"),
        ({"transform": None, "mean": [0.5] * 3, "std": [0.5] * 3, "channels": "BGR"}, "channels: Extra inputs"),
        ({"transform": [{"name": "Normalize", "arguments": {"mean": [124] * 3, "std": [58] * 3}}]}, "or equal to 1"),
        ({"class_names": ["benign", "3", "4"]}, "Together they must be"),
    ],
)
def test_a_description_that_does_not_fit_is_refused(tmp_path, network, changes, message):
    write_model(tmp_path, network, "safetensors", **changes)
    with pytest.raises(UsageError, match=message):
        convert(tmp_path, tmp_path / "bundle")
    assert not (tmp_path / "bundle").exists()
