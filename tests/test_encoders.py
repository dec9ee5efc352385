"""Pretrained encoders, as tiny models with random weights in local folders. Only the slow tests download."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import h5py
import numpy as np
import pytest
import safetensors.torch
import timm
import torch
from helpers import rows_of, save, write_dataset

from gleason.errors import UsageError
from gleason.features.card import EncoderSettings
from gleason.features.presets import PRESETS, find_preset
from gleason.models import encoder_of, load_bundle
from gleason.training.encoders.building import build_encoder
from gleason.training.encoders.files import find_model
from gleason.training.encoders.opening import EncoderChoice

IMAGENET = ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
LUNIT = ((0.70322989, 0.53606487, 0.66096631), (0.21716536, 0.26081574, 0.20723464))
SMALL = {"depth": 1, "embed_dim": 48, "num_heads": 2}
SWIGLU = {"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": torch.nn.SiLU}


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("GLEASON_CACHE", str(tmp_path / "cache"))


def timm_folder(folder, architecture, stated=None, **unstated):
    """A model whose config.json has the arguments `stated`, and whose makers ask users to pass the others."""
    torch.manual_seed(0)
    model = timm.create_model(architecture, num_classes=0, **(stated or {}) | unstated).eval()
    folder.mkdir()
    config = {"architecture": architecture, "num_classes": 0, "model_args": stated or {}}
    own = {key: model.pretrained_cfg[key] for key in ("input_size", "fixed_input_size", "mean", "std", "classifier")}
    (folder / "config.json").write_text(json.dumps(config | {"pretrained_cfg": own | {"num_classes": 0}}))
    safetensors.torch.save_file(model.state_dict(), folder / "model.safetensors")
    return model


def transformers_folder(folder, kind, **changes):
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 48, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 224}
    model = transformers.AutoModel.from_config(transformers.AutoConfig.for_model(kind, **sizes | changes)).eval()
    model.save_pretrained(folder)
    return model


def normalised(pixels, mean, std):
    return ((torch.as_tensor(pixels) / 255 - torch.tensor(mean)) / torch.tensor(std)).permute(0, 3, 1, 2)


def makers_model(name, folder):
    """A small random model of the kind that `name` is, as a function from images to tokens."""
    if name in ("kaiko-ai/midnight", "owkin/phikon", "owkin/phikon-v2"):
        kind, changes = ("vit", {"intermediate_size": 48}) if name == "owkin/phikon" else ("dinov2", {})
        model = transformers_folder(folder, kind, **changes, use_swiglu_ffn="midnight" in name)
        return lambda images: model(images).last_hidden_state
    small = SMALL | {"img_size": 224}
    if name.startswith("1aurent/"):
        return timm_folder(folder, folder.stem, small).forward_features
    uni2 = {"patch_size": 14, "mlp_ratio": 5.33334, "no_embed_class": True, "reg_tokens": 8, "init_values": 1e-5}
    architecture, stated, unstated = {
        "bioptimus/H-optimus-0": ("vit_giant_patch14_reg4_dinov2", small, {"init_values": 1e-5}),
        "prov-gigapath/prov-gigapath": ("vit_giant_patch14_dinov2", small | {"patch_size": 16}, {}),
        "MahmoodLab/UNI": ("vit_large_patch16_224", small, {"init_values": 1e-5}),
        "MahmoodLab/UNI2-h": ("vit_giant_patch14_224", small, uni2 | SWIGLU),
        "paige-ai/Virchow2": ("vit_huge_patch14_224", small | {"reg_tokens": 4, "init_values": 1e-5}, SWIGLU),
    }[name]
    return timm_folder(folder, architecture, stated, **unstated).forward_features


@pytest.mark.parametrize(
    ("name", "tile_um", "colours", "patches_from"),
    [
        ("1aurent/vit_small_patch16_224.kaiko_ai_towards_large_pathology_fms", 128, ((0.5,) * 3, (0.5,) * 3), None),
        ("1aurent/vit_small_patch8_224.kaiko_ai_towards_large_pathology_fms", 128, ((0.5,) * 3, (0.5,) * 3), None),
        ("1aurent/vit_small_patch16_224.lunit_dino", 112, LUNIT, None),
        ("1aurent/vit_small_patch8_224.lunit_dino", 112, LUNIT, None),
        ("kaiko-ai/midnight", 112, ((0.5,) * 3, (0.5,) * 3), 1),
        ("owkin/phikon", 112, IMAGENET, None),
        ("owkin/phikon-v2", 112, IMAGENET, None),
        ("bioptimus/H-optimus-0", 112, ((0.707223, 0.578729, 0.703617), (0.211883, 0.230117, 0.177517)), None),
        ("prov-gigapath/prov-gigapath", 128, IMAGENET, None),
        ("MahmoodLab/UNI", 128, IMAGENET, None),
        ("MahmoodLab/UNI2-h", 128, IMAGENET, None),
        ("paige-ai/Virchow2", 112, IMAGENET, 5),
    ],
)
@torch.no_grad()
def test_each_preset_has_its_makers_scale_colours_and_pooling(
    tmp_path, core_pixels, name, tile_um, colours, patches_from
):
    folder = tmp_path / name.partition("/")[2]
    tokens_of, settings = makers_model(name, folder), find_preset(folder.name).settings
    if "depth" in settings.arguments:
        settings = settings.model_copy(update={"arguments": settings.arguments | SMALL})
    encoder = build_encoder(find_model(str(folder)), settings)
    side = encoder.tiling.tile
    tile = core_pixels[None, 300 : 300 + side, 900 : 900 + side]
    start = (side - 224) // 2
    tokens = tokens_of(normalised(tile[:, start : start + 224, start : start + 224], *colours))
    expected = torch.cat([tokens[:, 0], tokens[:, patches_from:].mean(1)], 1) if patches_from else tokens[:, 0]
    assert side * encoder.tiling.mpp == pytest.approx(tile_um)
    assert torch.allclose(encoder(torch.from_numpy(tile))[:, 0, 0], expected, atol=1e-4)
    assert len(PRESETS) == 12, "a new preset needs a case here"


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_embedded_features_are_those_of_the_model_itself(tmp_path, cli, core_pixels, architecture):
    model = timm_folder(tmp_path / "tiny", architecture)
    pixels = core_pixels[256:576, 800:1280]
    arguments = (
        "embed",
        save(tmp_path / "slide.bmp", pixels),
        "--mpp",
        1,
        "-o",
        tmp_path,
        "--encoder",
        tmp_path / "tiny",
    )
    assert cli(*arguments).status == 0
    with h5py.File(tmp_path / "10x_160px_0px_overlap" / "features_tiny" / "slide.h5") as file:
        features, tiles = file["features"][()], np.stack([pixels[y : y + 160, x : x + 160] for x, y in file["coords"]])
    expected = model(normalised(tiles, model.pretrained_cfg["mean"], model.pretrained_cfg["std"]))
    assert len(tiles) == 6
    assert torch.cosine_similarity(torch.from_numpy(features), expected).min() > 0.99
    (graph,) = (tmp_path / "cache").rglob("*.onnx")
    assert b"Quantize" in graph.read_bytes()


@pytest.mark.slow
@pytest.mark.ci
def test_a_bundle_refers_to_its_encoder_by_checksum(tmp_path, cli, core_slide, without_workers):
    """The fixture's head takes any 16 features, so it is pointed at a tiny encoder of that width."""
    transformers_folder(tmp_path / "tiny", "dinov2", hidden_size=16, image_size=112)
    card = EncoderChoice(str(tmp_path / "tiny"), {"precision": "full"}).open().card
    bundle = shutil.copytree(Path(__file__).with_name("fixtures") / "format-2" / "head", tmp_path / "head")
    fields = json.loads((bundle / "card.json").read_text())
    fields |= {"encoder": card.model_dump(mode="json"), "tiling": card.tiling.model_dump()}
    (bundle / "card.json").write_text(json.dumps(fields))
    assert str(tmp_path) not in json.dumps(fields)
    encoder_of(load_bundle(bundle)).graph.unlink()

    grading = ("grade", core_slide, "--model", bundle, "-o", tmp_path / "out")
    (tmp_path / "m.csv").write_text(f"image,score\n{core_slide},3+4\n")
    scored = (tmp_path / "m.csv", "--model", bundle, "-o", tmp_path / "scored")
    for command in (grading, ("evaluate", *scored), ("refit", *scored)):
        finished = cli(*command)
        assert (finished.status, finished.text.count("gleason fetch")) == (2, 1)
    assert "--encoder FOLDER" in cli("fetch", bundle).text
    transformers_folder(tmp_path / "other", "dinov2", hidden_size=16, image_size=112, mlp_ratio=2)
    assert "is not the encoder that" in cli("fetch", bundle, "--encoder", tmp_path / "other").text
    assert cli("fetch", bundle, "--encoder", tmp_path / "tiny").status == 0
    shutil.rmtree(tmp_path / "tiny")
    assert cli(*grading).status == 0

    graph = encoder_of(load_bundle(bundle)).graph
    graph.write_bytes(graph.read_bytes().replace(b"pytorch", b"changed"))  # it would still load
    assert "is damaged in" in cli(*grading[:-1], tmp_path / "again").text
    assert "--encoder FOLDER" in cli("fetch", bundle).text


WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from gleason.cli import main; main()"


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize(("name", "is_carried"), [("kaiko-vits16", True), ("phikon", False)])
def test_a_bundle_carries_its_encoder_if_the_terms_allow(tmp_path, cli, without_workers, name, is_carried):
    timm_folder(tmp_path / name, "vit_tiny_patch16_224", SMALL)
    manifest, brief = write_dataset(tmp_path / "data", patients=12), ("--set", "epochs=1", "--set", "steps_per_epoch=2")
    assert cli("train", manifest, "--encoder", tmp_path / name, "-o", tmp_path / "ours", *brief).status == 0
    shutil.rmtree(tmp_path / "cache")
    if not is_carried:
        assert cli("fetch", tmp_path / "ours", "--encoder", tmp_path / name).status == 0
        assert not list(tmp_path.glob("ours/encoder*"))
        return

    assert cli("train", manifest, "--from", tmp_path / "ours", "-o", tmp_path / "further", *brief).status == 0
    assert cli("refit", manifest, "--model", tmp_path / "further", "-o", tmp_path / "refitted").status == 0
    graph = (tmp_path / "refitted").rename(tmp_path / "given") / "encoder.cpu.onnx"
    assert b"site-packages" not in graph.read_bytes()
    grading = ("grade", tmp_path / "data/0.png", "--mpp", "1", "--model", tmp_path / "given", "-o", tmp_path / "out")
    subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *grading], check=True)
    assert rows_of(tmp_path / "out/summary.csv")[0]["status"] == "graded"
    assert not (tmp_path / "cache").exists()

    graph.write_bytes(graph.read_bytes().replace(b"pytorch", b"changed"))  # it would still load
    assert "is damaged in" in cli(*grading[:-1], tmp_path / "again").text
    assert cli("fetch", tmp_path / "given", "--encoder", tmp_path / name).status == 0
    shutil.rmtree(tmp_path / "cache")
    assert cli(*grading[:-1], tmp_path / "again").status == 0


@pytest.mark.slow
@pytest.mark.ci
def test_long_work_is_announced_and_what_cannot_fit_is_refused(tmp_path, cli, core_pixels, monkeypatch):
    def embed(out, memory):
        monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=memory))
        return cli("embed", slide, "--mpp", 1, "-o", tmp_path / out, "--encoder", tmp_path / "tiny")

    timm_folder(tmp_path / "tiny", "vit_tiny_patch16_224", SMALL)
    slide = save(tmp_path / "slide.bmp", core_pixels[256:576, 800:1280])
    assert "tiny needs about 1.0 GB of memory, and there is 0.5 GB here" in embed("first", 0.5e9).text
    assert not list(tmp_path.rglob("*.onnx"))
    said = embed("first", 2e9).text
    assert re.search(r"Preparing tiny.* s and 1.2 GB.* 0.3 GB of memory, and \d+ s for each 15 mm²", said)
    assert "running tiny needs about 0.3 GB" in embed("second", 0.2e9).text


def test_a_run_on_a_gpu_prepares_nothing_for_the_cpu(tmp_path):
    timm_folder(tmp_path / "tiny", "test_vit")
    assert EncoderChoice(str(tmp_path / "tiny")).open("cuda").device == "cuda"
    assert not list(tmp_path.rglob("*.onnx"))


def test_a_preset_can_be_given_by_its_short_name(monkeypatch):
    def refuse(repository, **options):
        raise ConnectionError("refused")

    monkeypatch.setattr("huggingface_hub.try_to_load_from_cache", lambda *arguments: None)
    monkeypatch.setattr("huggingface_hub.snapshot_download", refuse)
    with pytest.raises(UsageError, match=r"1aurent/vit_small_patch16_224\.lunit_dino cannot be downloaded"):
        find_model("lunit-vits16")


def test_a_folder_in_the_hub_s_cache_is_known_by_the_model_s_name(tmp_path):
    folder = tmp_path / "models--kaiko-ai--midnight" / "snapshots" / "0123abc"
    folder.mkdir(parents=True)
    (folder / "config.json").write_text('{"model_type": "dinov2"}')
    (folder / "model.safetensors").touch()
    assert find_model(str(folder)).name == "kaiko-ai/midnight"


def test_weights_that_do_not_fit_are_never_left_at_random(tmp_path):
    transformers_folder(tmp_path / "shallow", "dinov2")
    timm_folder(tmp_path / "scaled", "test_vit", reg_tokens=2)
    for name, arguments, message in [
        ("shallow", {"num_hidden_layers": 2}, "lack"),
        ("shallow", {"mmp": 0.5}, "mmp is neither"),
        ("scaled", {}, "--encoder-option"),
    ]:
        with pytest.raises(UsageError, match=message):
            build_encoder(find_model(str(tmp_path / name)), EncoderSettings(arguments=arguments))


def test_a_model_s_own_code_is_not_run_unasked(tmp_path):
    (tmp_path / "config.json").write_text(json.dumps({"model_type": "own", "auto_map": {"AutoConfig": "code.Config"}}))
    (tmp_path / "code.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    (tmp_path / "model.safetensors").touch()
    with pytest.raises(UsageError, match="--trust-remote-code"):
        EncoderChoice(str(tmp_path)).open()
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("fault", "step"),
    [
        ("GatedRepoError", "accept its terms"),
        ("RepositoryNotFoundError", "check the name"),
        ("", "Check the connection"),
    ],
)
def test_a_model_that_cannot_be_had_gives_the_next_step(monkeypatch, fault, step):
    import huggingface_hub

    def refuse(*arguments, **options):
        kind = getattr(huggingface_hub.errors, fault, ConnectionError)
        raise kind.__new__(kind, "refused")

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(UsageError, match=step):
        EncoderChoice("a-lab/a-model").open()
    with pytest.raises(UsageError, match="not a folder, a hub name"):
        EncoderChoice("resnet18.no_such_tag").open()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "resnet18.a1_in1k"])
def test_real_encoders_keep_their_features_in_int8(shared, name):
    from gleason import open_slide
    from gleason.features.embedding import embed_slide

    with open_slide(next((shared / "data" / "panda" / "images").glob("*.tiff")), 0.96) as slide:
        int8, full = (embed_slide(slide, EncoderChoice(name, {"precision": each}).open()) for each in ("int8", "full"))
    assert 0.99 < torch.cosine_similarity(torch.from_numpy(int8.features), torch.from_numpy(full.features)).mean() < 1
