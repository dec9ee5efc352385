"""The manual's examples, run page by page in a small lab as a reader would run them; and its links."""

import pkgutil
import re
import shlex
import shutil
from pathlib import Path

import pytest
from manual import PAGES, PROJECT, add_own_model, add_training_sets, lay_out_lab
from typer.main import get_command

from gleason.cli import app

# Commands that are only parsed, and why.
NOT_RUN = {
    r"pip install|run\.py": "installs packages; CI starts from `python3 run.py test`",
    r"^dask |--cluster ": "needs several machines; test_cohort.py grades on a local cluster",
    r"round-[12]": "needs dozens of reviews; test_improve.py goes round twice",
    r"dask_jobqueue": "needs SLURM",
    r"^python benchmarks/": "needs real slides and a quiet machine",
}

FEW_STEPS = "--set epochs=1 --set steps_per_epoch=2 --set batch=4 --set validation_patches=4"
TINY_NETWORK = "--set pretrained=false --set drn_base=test_resnet --set width=32 --set input_size=64"

# Every way in which an example is changed so that it runs here: what matches, and what takes its place.
STAND_INS = {
    r"--device cuda": "--device cpu",
    r"^gleason view .*": r"\g<0> --no-browser",
    r"^gleason review .*": r"\g<0> --confirm --all",  # for the reader's click in the viewer
    r"^gleason (train|study) .*": rf"\g<0> {FEW_STEPS}",
    r"^gleason (train|study) (?!.*--from).*": rf"\g<0> {TINY_NETWORK}",
    r"decoder_steps=\d+": "decoder_steps=2",
    r"--set channel_share=.*": r"\g<0> --set drn_base=resnet18 --set distilling_steps=1",
    r"backbone=resnet\S+": "backbone=test_resnet",
    r"backbone=vit\S+": "backbone=test_vit",
    # One run of a study's grid; test_studies.py takes all of it through.
    r"^gleason study segmentation .*": r"\g<0> --smoke --backbones drn --decoders paper --losses dice --ablations none",
    r"^gleason study classification .*": r"\g<0> --backbones test_resnet --folds 1",
}

HUB_NAMES = ("kaiko-vits16", "facebook/dinov2-small")  # folders of these names hold a tiny random encoder
NEED_RESULTS = ("review.md", "exchange.md", "evaluation.md")
NEED_A_MODEL = ("evaluation.md",)


def needs_torch(page):
    commands = "\n".join(command for block in page.blocks for command in block.commands)
    return bool(re.search(r"gleason (train|study|embed|convert|fetch)", commands))


def can_run(text):
    return not any(re.search(pattern, text) for pattern in NOT_RUN)


def has_examples(page):
    return any(block.language == "python" or any(map(can_run, block.commands)) for block in page.blocks)


def words_of(command):
    return shlex.split(command, comments=True)


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lab")
    lay_out_lab(folder)
    return folder


@pytest.fixture
def follow(lab, cli, tmp_path, monkeypatch, without_workers):
    """Run a page's blocks in order, in the working folder, which is a copy of the lab."""
    monkeypatch.chdir(shutil.copytree(lab, tmp_path / "lab"))
    monkeypatch.setenv("GLEASON_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "settings"))
    monkeypatch.setattr("socketserver.BaseServer.serve_forever", lambda server, **options: server.server_close())

    def run_command(command):
        command = shlex.join(words_of(command))
        for pattern, replacement in STAND_INS.items():
            command = re.sub(pattern, replacement, command)
        program, *arguments = words_of(command)
        assert program == "gleason", f"say in NOT_RUN why this cannot run: {command}"
        finished = cli(*arguments)
        assert finished.status == 0, f"{command}\n{finished.text}"

    def run_page(page):
        if page.name in NEED_RESULTS:
            run_command("gleason grade scans/ -o out")
        given, variables = set(Path().iterdir()), {}
        for block in page.blocks:
            for command in filter(can_run, block.commands):
                run_command(command)
            if block.language == "python" and can_run(block.text):
                exec(compile(block.text, page.name, "exec"), variables)
            if block.language == "toml":
                Path("recipe.toml").write_text(block.text)
        written = {path.name for path in Path().iterdir() if path not in given}
        promised = [name for name in page.quoted if name.split("/")[0] in written and not re.search("[A-Z]", name)]
        assert [name for name in promised if not Path(name).exists()] == []

    return run_page


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if has_examples(page) and not needs_torch(page)])
def test_a_page_s_examples_run(follow, name):
    if name in NEED_A_MODEL:
        add_own_model(Path())
    if name == "exchange.md":
        from test_exchange import write_dicom_slide

        write_dicom_slide(Path("scans/c.dcm"))
    follow(PAGES[name])


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("name", [name for name, page in PAGES.items() if needs_torch(page)])
def test_a_training_page_s_examples_run(follow, name):
    import timm
    from test_convert import write_model
    from test_encoders import SMALL, timm_folder

    add_training_sets(Path())
    for folder in map(Path, HUB_NAMES):
        folder.parent.mkdir(exist_ok=True)
        timm_folder(folder, "vit_tiny_patch16_224", SMALL)
    Path("wsinfer-model").mkdir()
    write_model(Path("wsinfer-model"), timm.create_model("test_resnet", num_classes=3), "safetensors")
    follow(PAGES[name])


def test_every_example_parses_as_written():
    root = get_command(app)
    for page in PAGES.values():
        for block in page.blocks:
            assert block.language in ("sh", "python", "toml", "json", "text", ""), page.name
            if block.language == "python":
                compile(block.text, page.name, "exec")
            for program, *arguments in map(words_of, block.commands):
                if program in ("python", "python3"):
                    assert (PROJECT / arguments[0]).is_file(), page.name
                if program == "gleason":
                    command = root
                    while hasattr(command, "commands"):
                        command = command.commands[arguments.pop(0)]
                    command.make_context(page.name, arguments)


def test_every_link_leads_to_a_file_and_a_heading_that_exist():
    dead = []
    for page in PAGES.values():
        for link in (link for link in page.links if "://" not in link):
            file, _, anchor = link.partition("#")
            target = page.path.parent / (file or page.name)
            if not target.exists() or (anchor and anchor not in PAGES[target.name].anchors):
                dead.append(f"{page.name}: {link}")
    assert dead == []


def test_the_readme_links_to_every_page():
    assert set(PAGES) - {Path(link).name for link in PAGES["README.md"].links} == {"README.md"}


@pytest.mark.slow
@pytest.mark.ci
def test_every_python_name_in_the_manual_exists():
    quoted = "\n".join(text for page in PAGES.values() for text in page.quoted)
    names = re.findall(r"^gleason(?:\.\w+)+", quoted, re.MULTILINE)
    assert "gleason.grade" in names
    for name in names:
        pkgutil.resolve_name(name)


def test_the_tutorial_names_only_what_the_viewer_shows():
    viewer = "\n".join(path.read_text(encoding="utf-8") for path in PROJECT.glob("src/gleason/viewer/static/*"))
    tutorial = " ".join(PAGES["tutorial.md"].path.read_text(encoding="utf-8").split())
    names = re.findall(r"\*\*(.+?)\*\*", tutorial)
    assert "Confirm" in names
    assert [name for name in names if name.removesuffix(" p1") not in viewer] == []
