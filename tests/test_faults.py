"""Real processes that are killed, run out of disk, or are given input past the limits with little memory and time."""

import json
import random
import struct
import subprocess
import sys
import time
import zipfile
from contextlib import suppress

import numpy as np
import openpyxl
import psutil
import pytest
import tifffile
from helpers import GLEASON, TINY, paint, save, wait_for, write_dataset
from slide_files import write_dicom, write_zarr

import gleason
from gleason.synthetic import write_pyramid

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits")

# Stops short of the export, which takes long and depends on the weights alone.
TRAIN = f"""
import resource, sys
import gleason.training.loop, gleason.training.from_masks.network
from gleason.cli import main

gleason.training.loop.CHECKPOINT_SECONDS = 0
gleason.training.from_masks.network.TrainedNetwork.save = lambda *_: sys.exit(0)
resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv.pop()),) * 2)
for key, value in {TINY | {"epochs": 3, "steps_per_epoch": 12}}.items():
    sys.argv += ["--set", f"{{key}}={{value}}"]
main()
"""
CAPPED = """
import os, resource, sys
os.sched_setaffinity(0, list(os.sched_getaffinity(0))[:1])  # every core's thread would reserve memory
resource.setrlimit(resource.RLIMIT_DATA, (800 << 20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from gleason.cli import main

main()
"""


def kill_after(command, condition, seconds):
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as run:
        wait_for(lambda: condition() or run.poll() is not None)
        time.sleep(seconds)
        with suppress(psutil.NoSuchProcess):
            for process in (*psutil.Process(run.pid).children(), run):
                process.kill()
        return run.wait()


@pytest.mark.slow
@pytest.mark.ci
def test_grading_killed_at_random_moments_leaves_only_whole_results_and_resumes(core_pixels, tmp_path):
    slide = tmp_path / "0.tif"
    write_pyramid(slide, core_pixels[200:600, 600:1400], 1)
    for number in range(1, 8):
        (tmp_path / f"{number}.tif").write_bytes(slide.read_bytes() + bytes(number))  # copies would be one slide
    out, moments, expected = tmp_path / "out", random.Random(0), gleason.grade(slide).digest
    endings = []
    for _ in range(2):
        count = len([*out.glob("*/")])
        command = [*GLEASON, "grade", tmp_path, "-o", out, "--cores", "2"]
        endings.append(kill_after(command, lambda n=count: len([*out.glob("*/")]) > n, moments.uniform(0, 0.05)))
        assert all(gleason.load_result(path.parent).digest == expected for path in out.glob("*/result.json"))
    assert -9 in endings
    assert [result.digest for result in gleason.grade_cohort(tmp_path, out, cores=1).values()] == [expected] * 8


@pytest.mark.slow
def test_training_resumes_to_the_same_weights_after_kills_and_a_full_disk(tmp_path):
    import torch

    from gleason.models import run_folder

    manifest, moments = write_dataset(tmp_path / "data", patients=5), random.Random(0)
    checkpoint = run_folder(tmp_path / "stopped") / "checkpoint.pt"

    def command(name, room=1 << 30):
        return [sys.executable, "-c", TRAIN, "train", manifest, "-o", tmp_path / name, str(room)]

    def stamp():
        return checkpoint.exists() and checkpoint.stat().st_mtime_ns

    for _ in range(2):
        before = stamp()
        assert kill_after(command("stopped"), lambda old=before: stamp() != old, moments.uniform(0, 0.1)) == -9
    full = subprocess.run(command("stopped", room=100_000), capture_output=True, text=True)
    assert (full.returncode, "File too large" in full.stderr, "Traceback" in full.stderr) == (1, True, False)
    for name in ("stopped", "straight"):
        subprocess.run(command(name), check=True)
    resumed, straight = (torch.load(run_folder(tmp_path / name) / checkpoint.name) for name in ("stopped", "straight"))
    assert all(torch.equal(resumed["network"][name], tensor) for name, tensor in straight["network"].items())


def capped(*arguments):
    run = subprocess.run([sys.executable, "-c", CAPPED, *map(str, arguments)], capture_output=True, text=True)
    assert "Traceback" not in run.stderr
    return run.returncode, run.stdout + run.stderr


def test_slides_past_the_limits_are_refused_with_little_memory_and_time(core_pixels, tmp_path):
    claims = {
        "side": {"ImageWidth": 2_000_000},
        "area": {"ImageWidth": 900_000, "ImageLength": 900_000},
        "tile": {"TileWidth": 60_000, "TileLength": 60_000},
    }
    for name, tags in claims.items():
        write_pyramid(tmp_path / f"{name}.tif", core_pixels, 1)
        with tifffile.TiffFile(tmp_path / f"{name}.tif", mode="r+") as tiff:
            for tag, value in tags.items():
                tiff.pages[0].tags[tag].overwrite(value, dtype="I")
    plain = bytearray(save(tmp_path / "plain.bmp", core_pixels[:64]).read_bytes())
    plain[18:26] = struct.pack("<ii", 60_000, 60_000)
    (tmp_path / "plain.bmp").write_bytes(plain)
    huge = {"TotalPixelMatrixRows": 90_000, "TotalPixelMatrixColumns": 90_000}
    write_dicom(tmp_path / "tiles.dcm", core_pixels[:64, :64], 1, Rows=1, Columns=1, **huge)
    for name, claim in {"planes": {"shape": [10**9, 64, 64]}, "chunk": {"chunks": [10**9, 64, 64]}}.items():
        header = write_zarr(tmp_path / f"{name}.zarr", {1: core_pixels[None, :64, :64, 0]}, "zyx") / "0/.zarray"
        header.write_text(json.dumps(json.loads(header.read_text()) | claim))
    status, text = capped("grade", tmp_path, "--mpp", 1, "-o", tmp_path / "out")
    assert (status, text.count("past the limit")) == (1, 7)


@pytest.mark.slow
@pytest.mark.ci
def test_annotations_past_the_limits_are_refused_with_little_memory_and_time(tmp_path):
    entities = "".join(f'<!ENTITY e{n + 1} "{f"&e{n};" * 10}">' for n in range(12))
    files = {
        "entities.xml": (f'<!DOCTYPE a [<!ENTITY e0 "x">{entities}]><Annotations>&e12;</Annotations>', "document type"),
        "nested.json": ("[" * 20 + "]" * 20, "nested past"),
        "deep.json": ("[" * 100_000, "nested past"),
        "many.json": ({"type": "MultiPolygon", "coordinates": [[[[0, 0], [1, 0], [1, 1]]]] * 200_001}, "200,000"),
        "zigzag.json": ({"type": "Polygon", "coordinates": [[[0, 0], [9, 4000]] * 30_000]}, "30 m of outline"),
        "large.json": ("", "300 MB"),
    }
    for name, (content, _) in files.items():
        (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content))
    with (tmp_path / "large.json").open("wb") as sparse:
        sparse.truncate(400 << 20)
    for name in files:
        save(tmp_path / f"{name}.png", paint(np.ones((1000, 20), np.uint8)))
    (tmp_path / "m.csv").write_text("image,mask,mpp\n" + "\n".join(f"{name}.png,{name},2" for name in files))
    status, text = capped("evaluate", tmp_path / "m.csv", "-o", tmp_path / "out")
    assert status == 1
    for name, (_, cause) in files.items():
        assert any(name in line and cause in line for line in text.splitlines()), name


@pytest.mark.slow
@pytest.mark.ci
def test_a_spreadsheet_is_read_as_far_as_it_is_filled_and_refused_if_it_unpacks_past_the_limit(core_slide, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["image"])
    book.active.append([str(core_slide)])
    book.active["XFD1048576"].number_format = "0.00"  # as after formatting a whole sheet
    book.save(tmp_path / "m.xlsx")
    assert capped("grade", tmp_path / "m.xlsx", "-o", tmp_path / "out")[0] == 0

    with zipfile.ZipFile(tmp_path / "m.xlsx", "a", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr("xl/worksheets/sheet2.xml", bytes(210 << 20))
    status, text = capped("grade", tmp_path / "m.xlsx", "-o", tmp_path / "out")
    assert (status, "past the limit" in text) == (2, True)
