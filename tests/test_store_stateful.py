"""Whatever people do to a cohort, in whatever order, no confirmed review is lost or attached to other pixels."""

import random
import shutil
from contextlib import nullcontext
from pathlib import Path

import pytest
import xxhash
from helpers import PAINTED_MPP
from labs import SCORES, Lab, age_files, killed_at

import gleason
from gleason.cohort import Cohort
from gleason.errors import SlideError
from gleason.results import Corrections

NAMES = ("a.bmp", "b.bmp", "c.bmp", "d.bmp")


def content_id(path):
    return xxhash.xxh3_128_hexdigest(path.read_bytes())


class World:
    """A lab, and what a perfect memory would know of it. Slides are told apart by their files' content ids."""

    def __init__(self, top, seed):
        self.lab, self.random = Lab(top / "project"), random.Random(seed)
        self.truth, self.patients = {}, {}
        self.confirmed = {}
        self.listed = set()
        self.steps = 0
        self.replace(), self.replace()
        self.run(self.manifest())

    # What people do

    def replace(self):
        value = self.random.choice(list(SCORES))
        content = content_id(self.lab.scan(self.random.choice(NAMES), value, variant=len(self.truth)))
        self.truth[content], self.patients[content] = SCORES[value], self.random.choice(["007", "p2"])

    def move(self):
        self.any_scan().replace(self.lab.scans / self.random.choice(NAMES))

    def copy(self):
        (self.lab.scans / self.random.choice(NAMES)).write_bytes(self.any_scan().read_bytes())

    def swap(self):
        first, second = self.any_scan(), self.any_scan()
        contents = second.read_bytes(), first.read_bytes()
        first.write_bytes(contents[0]), second.write_bytes(contents[1])

    def archive(self):
        self.any_scan().rename(self.lab.top / f"archived-{self.steps}.bmp")

    def restore(self):
        for path in sorted(self.lab.top.glob("archived-*"))[:1]:
            path.replace(self.lab.scans / self.random.choice(NAMES))

    def copy_project(self):
        self.lab = Lab(shutil.copytree(self.lab.top, self.lab.top.with_name(f"copy-{self.steps}")))

    def spoil_table(self):
        table = self.lab.out / self.random.choice(
            ["summary.csv", "cases.csv", "index.html", ".gleason-written", f".gleason/cache-{gleason.__version__}"]
        )
        if table.exists():
            lines = table.read_bytes().replace(b"007", b"7").splitlines(keepends=True)
            table.write_bytes(b"".join(lines[:-1])) if self.random.random() < 0.6 else table.unlink()

    def grade_folder(self):
        self.any_scan()
        self.run(self.lab.scans)

    def grade_manifest(self):
        self.run(self.manifest())

    def grade_and_kill(self):
        self.run(self.manifest(), kill=True)

    def review(self, kill=False):
        cohort = Cohort.open(self.lab.out)
        row = self.random.choice([row for row in cohort.rows if row.result.status == "graded"])
        content, note = cohort.result(row.folder, with_maps=False).content, f"step {self.steps}"
        corrections = Corrections(confirmed=self.random.random() < 0.75, score="4+5", note=note)
        with killed_at(self.random.randrange(8)) if kill else nullcontext([]) as died:
            cohort.save_review(row.folder, corrections, row.version)
        stored = Cohort.open(self.lab.out).row(row.folder).confirmed if died else None
        if corrections.confirmed and (not died or (stored and stored.note == note)):
            self.confirmed.setdefault(content, []).append(note)

    def review_and_kill(self):
        self.review(kill=True)

    def any_scan(self):
        if not list(self.lab.scans.iterdir()):
            self.replace()
        return self.random.choice(sorted(self.lab.scans.iterdir()))

    def manifest(self):
        scans = {self.any_scan(), self.any_scan(), self.any_scan()}
        return {path.name: self.patients[content_id(path)] for path in sorted(scans)}

    def run(self, inputs, kill=False):
        with killed_at(self.random.randrange(50)) if kill else nullcontext([]) as died:
            specimen = self.random.choice(["biopsy", "biopsy", "resection"])
            results = self.lab.grade(inputs, PAINTED_MPP, specimen=specimen)
        if not died:
            named = list(inputs) if isinstance(inputs, dict) else sorted(path.name for path in inputs.iterdir())
            assert [Path(result.image).name for result in results.values()] == named
            for folder, result in results.items():
                assert result.content == content_id(Path(result.image))
                assert (result.image, Path(folder).name) in self.lab.summary("image", "folder")
            if isinstance(inputs, dict):
                self.listed |= {content_id(self.lab.scans / name) for name in inputs}
            assert self.lab.tables() == self.lab.rebuilt_tables()

    # What must hold

    def check(self):
        cohort = Cohort.open(self.lab.out)
        rows = {}
        for row in cohort.rows:
            if row.result.status in ("failed", "pending"):
                assert not row.confirmed
                continue
            content = cohort.result(row.folder, with_maps=False).content
            assert rows.setdefault(content, row) is row, "a slide counts twice"
            assert row.result.score == self.truth[content]
            assert row.result.patient in (
                {self.patients[content]} if content in self.listed else {self.patients[content], ""}
            )
            reviews = cohort.reviews(row.folder)
            kept = [
                review.note
                for review in (*(past.review for past in reviews.history), reviews.confirmed)
                if review and review.confirmed
            ]
            assert kept == self.confirmed.get(content, [])
            assert (row.confirmed.note if row.confirmed else None) == (kept[-1] if kept else None)
            try:
                assert content_id(cohort.slide_path(row.folder)) == content
            except SlideError:
                path = Path(cohort.result(row.folder, with_maps=False).path)
                assert not path.exists() or content_id(path) != content
        assert rows.keys() >= self.confirmed.keys() | self.listed
        assert self.lab.tables() == self.lab.rebuilt_tables()


ACTIONS = {
    World.replace: 2,
    World.move: 2,
    World.copy: 2,
    World.swap: 1,
    World.archive: 1,
    World.restore: 1,
    World.copy_project: 1,
    World.spoil_table: 2,
    World.grade_folder: 2,
    World.grade_manifest: 2,
    World.grade_and_kill: 3,
    World.review: 3,
    World.review_and_kill: 2,
}


@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 40))])
def test_no_review_is_lost_or_misplaced_and_the_tables_are_those_of_the_records(tmp_path, seed, monkeypatch):
    if seed % 2:
        age_files(monkeypatch)
    world = World(tmp_path, seed)
    for action in world.random.choices(list(ACTIONS), list(ACTIONS.values()), k=30):
        world.steps += 1
        print(world.steps, action.__name__)
        action(world)
        # A check is itself a later command that repairs, so let most faults pile up between them.
        if world.steps % 3 == 0:
            world.check()
    world.check()
