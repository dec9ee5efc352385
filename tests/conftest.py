import gc
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import settings

from gleason.cli import main
from gleason.running.job import attempt
from gleason.synthetic import draw_tissue, write_pyramid

gc.set_threshold(300_000)  # or the collector walks all of torch again and again
settings.register_profile("quick", derandomize=True, max_examples=60, deadline=None, database=None)
settings.load_profile("quick")


def pytest_collection_finish():
    gc.freeze()  # pytest and Hypothesis ask for full collections, too


@pytest.fixture(scope="session")
def shared():
    folder = Path(__file__).parents[2] / "shared"
    if not (folder / "formats").is_dir():
        pytest.skip("needs the real slides in ../shared")
    return folder


@dataclass
class Finished:
    status: int
    text: str


@pytest.fixture
def cli(monkeypatch, capsys):
    """Run a command as the shell would, but in this process."""

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["gleason", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        return Finished(stop.value.code or 0, " ".join("".join(capsys.readouterr()).split()))

    return run


@pytest.fixture
def without_workers(monkeypatch):
    """Run jobs in this process. To start a worker takes longer than to grade a few tiny slides."""

    def run_here(jobs, *limits):
        yield from enumerate(map(attempt, jobs))

    monkeypatch.setattr("gleason.running.runner.run_in_workers", run_here)


@pytest.fixture(scope="session")
def core_pixels():
    """A short synthetic core at 1 µm/px: benign, then pattern 3, then pattern 4."""
    mask = np.zeros((112, 288), np.uint8)
    mask[20:92, 16:272] = np.repeat([1, 3, 4], [64, 120, 72])
    return draw_tissue(mask)


@pytest.fixture(scope="session")
def core_slide(core_pixels, tmp_path_factory):
    path = tmp_path_factory.mktemp("slides") / "core.tiff"
    write_pyramid(path, core_pixels, 1.0)
    return path
