"""An independent writer of DICOM slides, and a real archive: Debian's `orthanc-wsi` and `orthanc`."""

import json
import shutil
import socket
import subprocess
from contextlib import suppress
from urllib.request import ProxyHandler, build_opener

import numpy as np
import pytest
import tifffile
from helpers import ORACLE, PAINTED_MPP, paint, wait_for

import gleason
from gleason.errors import ScaleError

DICOMIZER, ORTHANC = shutil.which("OrthancWSIDicomizer"), shutil.which("Orthanc") or shutil.which("/usr/sbin/Orthanc")
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not (DICOMIZER and ORTHANC), reason="needs orthanc and orthanc-wsi")]


def converted(folder, *options):
    """The DICOM series of a 3+4 core on 4.096 x 1.024 mm of glass."""
    mask = np.zeros((128, 512), np.uint8)
    mask[32:96, 32:480] = np.repeat([3, 1, 4], [200, 168, 80])
    tifffile.imwrite(folder / "s.tif", paint(mask), tile=(256, 256), compression="jpeg", compressionargs={"level": 98})
    (series := folder / "series").mkdir()
    size = ("--imaged-width", "4.096", "--imaged-height", "1.024")
    command = [DICOMIZER, folder / "s.tif", "--folder", series, "--pyramid", "1", *size, *options]
    subprocess.run(command, check=True, capture_output=True)
    return series


@pytest.fixture
def archive(tmp_path):
    """A function that gets or posts at a path of a new archive, which answers only on loopback."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    storage = dict.fromkeys(("StorageDirectory", "IndexDirectory"), str(tmp_path / "archive"))
    settings = {"HttpPort": port, "RemoteAccessAllowed": False, "DicomServerEnabled": False, **storage}
    (tmp_path / "orthanc.json").write_text(json.dumps(settings))

    def ask(path, content=None):
        with build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/{path}", content, timeout=30) as answer:
            return json.load(answer)

    def is_up():
        with suppress(OSError):
            return ask("system")

    with subprocess.Popen([ORTHANC, tmp_path / "orthanc.json"], stderr=subprocess.DEVNULL) as server:
        try:
            wait_for(is_up)
            yield ask
        finally:
            server.terminate()


def test_its_slides_are_graded_at_a_given_scale_and_not_at_their_swapped_one(tmp_path):
    series = converted(tmp_path)
    with pytest.raises(ScaleError, match=r"no scanner has.*--mpp"):
        gleason.grade(series, model=ORACLE)
    result, original = (gleason.grade(each, PAINTED_MPP, model=ORACLE) for each in (series, tmp_path / "s.tif"))
    assert (result.score, result.tumour_mm2) == ("3+4", pytest.approx(original.tumour_mm2, rel=0.03))


def test_an_archive_stores_our_export_in_the_slides_study(tmp_path, cli, archive):
    pytest.importorskip("highdicom")
    sample = subprocess.run([DICOMIZER, "--sample-dataset"], check=True, capture_output=True).stdout
    (tmp_path / "dataset.json").write_bytes(sample)
    series = converted(tmp_path, "--dataset", tmp_path / "dataset.json")
    gleason.grade_cohort([series], tmp_path / "out", PAINTED_MPP, model=ORACLE)
    finished = cli("export", tmp_path / "out", "-o", tmp_path / "dicom", "--format", "dicom")
    assert finished.status == 0, finished.text
    for path in (*series.iterdir(), *(tmp_path / "dicom").glob("*.dcm")):
        assert archive("instances", path.read_bytes())["Status"] == "Success"
    (study,) = archive("studies")
    assert {each["MainDicomTags"]["Modality"] for each in archive(f"studies/{study}/series")} == {"SM", "SEG", "SR"}
