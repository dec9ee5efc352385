"""The manual's ways to grade a cohort in separate runs, and to merge their folders."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from helpers import rows_of
from labs import Lab, draw_array
from manual import PAGES

from gleason.cohort import Cohort, save_review
from gleason.results import Corrections

BLOCKS = PAGES["cluster.md"].blocks


def merge():
    exec(next(block.text for block in BLOCKS if "merged" in block.text and block.language == "python"), {})


@pytest.fixture
def lab(tmp_path, monkeypatch, without_workers):
    monkeypatch.chdir(tmp_path)
    return Lab(tmp_path)


def run(lab, name, inputs, **options):
    """The folders of its rows."""
    lab.out = lab.top / "runs" / name
    return list(lab.grade(inputs, **options))


def reviews_in(cohort):
    """For each row: its reviews with their history, its flags, and whether the map that was signed is kept."""
    frozen = {row.title: any(cohort.out.glob(f"reviews/{row.folder}*.frozen/*/maps.npz")) for row in cohort.rows}
    return {row.title: (cohort.reviews(row.folder), row.flags, frozen[row.title]) for row in cohort.rows}


def test_merged_runs_keep_every_review_and_join_their_cases(lab):
    for variant, (name, value) in enumerate({"a.bmp": 1, "b.bmp": 4, "c.bmp": 3, "d.bmp": 1}.items()):
        lab.scan(name, value, variant)
    _, reviewed = run(lab, "first.2024", {"a.bmp": "p1", "c.bmp": "p2"})
    for reader, score in (("Al", "3+3"), ("Al", "3+4"), ("Bo", "4+3")):
        lab.confirm(reviewed, score, reviewer=reader)
    _, drafted = run(lab, "second", {"b.bmp": "p1", "d.bmp": "p3"})
    save_review(lab.out, drafted, Corrections(note="Look again"))
    core, *_ = run(lab, "third", draw_array(lab.top / "array.bmp"), mpp=2, specimen="tma")
    lab.confirm(core, "5+5")
    apart = [Cohort.open(folder) for folder in lab.top.glob("runs/*")]
    before = {title: kept for each in apart for title, kept in reviews_in(each).items()}

    merge()
    shutil.rmtree(lab.top / "runs")
    lab.out = lab.top / "merged"
    assert reviews_in(Cohort.open(lab.out)) == before

    written = {path: path.stat().st_mtime_ns for path in lab.out.glob("*/maps.npz")}
    lab.grade({"a.bmp": "p1", "b.bmp": "p1", "c.bmp": "p2", "d.bmp": "p3"})
    assert {path: path.stat().st_mtime_ns for path in lab.out.glob("*/maps.npz")} == written
    assert lab.cases("images", "highest_score") == {"p1": ("2", "4+4"), "p2": ("1", "4+3"), "p3": ("1", "benign")}


def test_a_slide_of_two_runs_keeps_the_reviews_of_both_and_is_flagged(lab):
    lab.scan("a.bmp", 3)
    for name, score in (("first", "3+4"), ("second", "4+3")):
        lab.confirm(*run(lab, name, {"a.bmp": "p1"}), score)
    merge()
    rows = Cohort.open("merged").rows
    assert [row.confirmed.score for row in rows] == ["3+4", "4+3"]
    assert all("is identical to" in row.flags[0] for row in rows)


@pytest.mark.slow
def test_snakemake_grades_each_batch_and_a_rerun_keeps_its_reviews(lab, core_slide, cli):
    """Snakemake gets an environment of its own, as it holds back packages that others need."""
    Path("Snakefile").write_text(next(block.text for block in BLOCKS if "rule grade" in block.text))
    Path("batches").mkdir()
    Path("batches/march 1.csv").write_text(f"image,patient\n{core_slide},p1")
    assert cli("demo").status == 0
    Path("batches/april.csv").write_text("image,patient\n../demo/synthetic-biopsy.tiff,p1")
    snakemake = [sys.executable, "-m", "uv", "tool", "run", "--python", sys.executable, "snakemake", "--cores", "1"]
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(snakemake, check=True, env=environment)
    lab.out = lab.top / "runs/april"
    lab.confirm(lab.summary()[0]["folder"], "5+5")
    subprocess.run([*snakemake, "--forceall"], check=True, env=environment)

    merge()
    Cohort.open("merged")
    (case,) = rows_of(lab.top / "merged/cases.csv")
    assert (case["images"], case["highest_score"]) == ("2", "5+5")
