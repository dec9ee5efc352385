"""An export under random codes: it holds every finding, and nothing that tells whose it is."""

import base64
import re
import shutil
import time
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pytest
import tifffile
from helpers import PAINTED_MPP, paint, rows_of, save
from labs import MODEL, Lab, draw_array

from gleason.cohort import save_review
from gleason.cohort.exchange import export
from gleason.errors import UsageError
from gleason.pictures import from_jpeg
from gleason.results import Corrections

SECRET = "zzsecret"
FIGURES = ("core", "status", "score", "tumour_mm2", "needs_review", "readers_disagree")


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    """Every name that a user can give holds the secret. One slide is lost, one is a copy, and one is an array."""
    lab = Lab(tmp_path_factory.mktemp(SECRET))
    lines = ["image,patient,case,part,block,specimen,tma_map,psa,zzsecret_born"]
    for number in range(10):
        lab.scan(f"{SECRET}{number}.bmp", (3, 1, 4)[number % 3], number)
        ids = f"{SECRET}-p{number // 2},{SECRET}-c{number // 2},{SECRET}-{number % 2},{SECRET}-b"
        lines.append(f"scans/{SECRET}{number}.bmp,{ids},,,{number // 2}.5,1950-05-05")
    lab.scan(f"{SECRET}-copy.bmp", 3)
    lines += [lines[1].replace("0.bmp", "-copy.bmp"), lines[2].replace("1.bmp", "-lost.bmp")]
    labelled = np.pad(np.full((40, 300), 4, np.uint8), ((10, 200), (10, 10)))
    labelled[210:240, 10:300] = 1
    pixels = paint(labelled)
    pixels[400:520, 300:900] = (0, 160, 0)  # writing on the glass, between the cores
    save(lab.scans / f"{SECRET}-written.bmp", pixels)
    draw_array(lab.scans / f"{SECRET}-array.bmp")
    (lab.top / f"{SECRET}.csv").write_text(f"{SECRET}-w,{SECRET}-x\n{SECRET}-y,{SECRET}-z")
    lines += [f"scans/{SECRET}-array.bmp,NA,NA,NA,,tma,{SECRET}.csv,,", f"scans/{SECRET}-written.bmp,NA,NA,NA,,,,,"]
    (lab.top / "list.csv").write_text("\n".join(lines))
    first, second, third, *_ = lab.grade(lab.top / "list.csv", PAINTED_MPP, model=MODEL.changed(name=SECRET))
    lab.confirm(first, "4+4", reviewer=f"{SECRET} A", note=SECRET)
    lab.confirm(first, "5+5", reviewer=f"{SECRET} B", note=SECRET)
    lab.confirm(second, "benign", reviewer=f"{SECRET} A")
    save_review(lab.out, third, Corrections(score="3+3", reviewer=SECRET, note=SECRET))
    return lab


@pytest.fixture(scope="module")
def exported(lab):
    return export(lab.out, lab.top / "shared", "anonymous", keep=["psa"])


def named_by_code(exported):
    return {line["code"]: line["name"] for line in rows_of(exported.key)}


def test_no_byte_name_or_time_of_any_file_tells_whose_it_is(lab, exported):
    paths = list((lab.top / "shared").rglob("*"))
    assert {path.suffix for path in paths if path.is_file()} == {".csv", ".html", ".txt", ".geojson", ".tif"}
    records = [path.read_text() for path in lab.out.glob("*/slide.json")]
    hashes = {each for text in records for each in re.findall(r'"(?:content|sample)": "(\w+)"', text)}
    hashes |= {row["folder"].partition("/")[0][-8:] for row in lab.summary()}
    for path in paths:
        content = path.relative_to(lab.top).as_posix().encode() + (path.read_bytes() if path.is_file() else b"")
        assert [word for word in (SECRET, ".bmp", *hashes) if word.encode() in content] == [], path
        assert not re.search(rb"\b\d{4}-\d\d-\d\d", re.sub(rb"urn:uuid:[\w-]+", b"", content)), path
        assert path.stat().st_mtime < time.time() - 1e9
    assert exported.key == lab.top / "shared.key.csv"


def test_the_key_leads_back_to_the_same_findings_in_another_order(lab, exported):
    names, shared = named_by_code(exported), lab.top / "shared"
    own = {(row["image"], row["core"]): row for row in lab.summary() if not row["copy_of"]}
    coded = {(names[row["image"]], row["core"]): row for row in rows_of(shared / "summary.csv")}
    assert sorted(coded) == sorted(own)
    assert list(coded) != list(own)
    for place, row in coded.items():
        columns = [*FIGURES[:-1], "psa", *(["reviewed_score", FIGURES[-1]] if row["review"] else [])]
        assert [row[name] for name in columns] == [own[place][name] for name in columns]
        assert names.get(row["patient"], "") == own[place]["patient"]
        assert (shared / row["folder"] / "report.html").exists()
    cases = [row for row in rows_of(shared / "cases.csv") if not row["part"]]
    columns = ("call", "highest_score", "cores", "needs_review", "psa")
    assert {names[row["patient"]]: tuple(row[name] for name in columns) for row in cases} == lab.cases(*columns)
    for page in shared.rglob("*.html"):
        assert all((page.parent / link).exists() for link in re.findall(r'<a href="([^"#]+)"', page.read_text()))


def test_maps_are_the_reviewer_s_and_pictures_show_only_tissue(lab, exported):
    folders = {Path(name).name: lab.top / "shared" / code for code, name in named_by_code(exported).items()}
    assert tifffile.imread(folders[f"{SECRET}0.bmp"] / "patterns.ome.tif").max() == 5

    def greenest(folder):
        overview = re.search(r'id="overview" href="[^,]+,([^"]+)', (folder / "report.html").read_text())[1]
        pixels = from_jpeg(base64.b64decode(overview)).astype(int)
        return (pixels[..., 1] - pixels[..., 0]).max()

    assert greenest(next(lab.out.glob("*-written-*"))) > 100
    assert greenest(folders[f"{SECRET}-written.bmp"]) < 30


def test_each_export_has_its_own_codes_and_replaces_nothing(lab, exported, cli):
    key = exported.key.read_bytes()
    with pytest.raises(UsageError, match="already there"):
        export(lab.out, lab.top / "shared", "anonymous")
    with pytest.raises(UsageError, match="no manifest gave the column age; there are: psa"):
        export(lab.out, lab.top / "other", "anonymous", keep=["age"])
    assert "other.key.csv" in cli("export", lab.out, "-o", lab.top / "other", "--format", "anonymous").text
    assert "psa" not in rows_of(lab.top / "other/summary.csv")[0]
    assert not {line["code"] for line in rows_of(lab.top / "other.key.csv")} & named_by_code(exported).keys()
    assert exported.key.read_bytes() == key


@pytest.mark.parametrize("stored", ["format-1/lab/out", "format-2/out", "format-3/out"])
def test_results_of_earlier_releases_give_away_no_file_name_or_date(tmp_path, stored):
    out = shutil.copytree(Path(__file__).with_name("fixtures") / stored, tmp_path / "out")
    written = export(out, tmp_path / "shared", "anonymous").written
    names = [Path(row["image"]).name for row in rows_of(out / "summary.csv")] + [f"{datetime.now(UTC):%Y-%m-%d}"]
    assert len(written) > 5
    assert [(name, path) for path in written for name in names if name.encode() in path.read_bytes()] == []
