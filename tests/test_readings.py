"""Several readers in several tabs: what was signed stands, nothing typed is lost, and a blind reader learns nothing."""

import json
import random

import numpy as np
import pytest
from helpers import paint, save
from labs import MODEL, Lab, seeing

from gleason.cohort import Cohort
from gleason.cohort.exchange import export
from gleason.cohort.exchange_reviews import import_reviews
from gleason.datasets import read_manifest
from gleason.errors import UsageError
from gleason.grading.corrections import corrected
from gleason.results import Corrections
from gleason.viewer import make_app

PATIENTS = {"a.bmp": "p1"}


def band(label, left):
    return {"label": label, "rings": [[(left, 0), (left + 40, 0), (left + 40, 600), (left, 600)]]}


class Tab:
    """What the page does, without the browser."""

    def __init__(self, world, reader):
        self.world, self.reader = world, reader
        self.load()

    def send(self, method, route, **options):
        return self.world.client.open(
            f"/api/{route}/{self.world.folder}?reader={self.reader}", method=method, **options
        )

    def load(self):
        shown = self.send("GET", "results").json
        self.entries, self.version = shown["entries"], shown["row"]["version"]
        return shown

    def save(self, changes, confirmed=False, **more):
        """The answer, or None after a conflict, to which the tab gives way."""
        self.entries |= changes
        entries = self.entries | {"confirmed": confirmed}
        edit = {"version": self.version, "outlines": entries.pop("outlines"), "entries": entries, **more}
        answer = self.send("PUT", "reviews", json=edit)
        if answer.status_code == 409:
            self.load()
            return None
        self.version = answer.json["row"]["version"]
        return answer.json


class World:
    def __init__(self, top, seed=0, blind=False, value=3):
        self.lab, self.random, self.blind = Lab(top), random.Random(seed), blind
        self.lab.scan("a.bmp", value)
        (self.folder,) = self.lab.grade(PATIENTS)
        self.restart()
        self.tabs = [Tab(self, reader) for reader in ("Al", "Al", "Bo", "Bo")]
        self.signed, self.typed = {}, []

    def restart(self, tab=None):
        self.client = make_app(self.lab.out, blind=self.blind).test_client()

    def regrade(self, tab):
        model = self.random.choice([MODEL, seeing(1), seeing(4), seeing(5)])
        self.lab.grade(PATIENTS, model=model, rule=self.random.choice(["isup", "max"]))

    def reload(self, tab):
        shown = tab.load()
        if tab.reader in self.signed and not shown["reviews"]["draft"]:
            assert shown["findings"]["tumour_mm2"] == self.signed[tab.reader][0].tumour_mm2

    def type(self, tab):
        self.typed.append(f"<{len(self.typed)}>")
        tab.save({"note": tab.entries["note"] + self.typed[-1]})

    def draw(self, tab):
        drawn = band(self.random.choice(["benign", "3", "4", "5"]), self.random.randrange(160))
        tab.save({"outlines": [*tab.entries["outlines"], drawn]})

    def restore(self, tab):
        if history := tab.send("GET", "history").json["history"]:
            tab.save(self.random.choice(history)["entries"], keep_draft=True)

    def confirm(self, tab):
        answer = tab.save({}, confirmed=True)
        if answer and answer["objection"]:
            self.check()
            answer = tab.save({}, confirmed=True, accepts=answer["objection"]["verdict"])
        elif answer and tab.reader in self.signed:
            assert self.readings()[tab.reader][0].score == self.signed[tab.reader][0].score, "changed without a word"
        if answer:
            self.signed[tab.reader] = self.readings()[tab.reader]

    def readings(self):
        """By reader: the figures, the map and the note."""
        file = Cohort.open(self.lab.out).review_file(self.folder)
        return {
            each.reviewer: (each.measured, corrected(file.basis_of(each), each).maps.classes.tobytes(), each.note)
            for each in file.reviews.readings
        }

    def check(self):
        assert self.readings() == self.signed
        notes = " ".join(review.note for review in Cohort.open(self.lab.out).reviews(self.folder).every)
        assert [word for word in self.typed if word not in notes] == []
        groups = {measured.grade_group for measured, *_ in self.signed.values()}
        assert (self.lab.summary("readers_disagree") == [("true",)]) == (len(groups) > 1)


ACTIONS = [
    World.restart,
    World.restore,
    *[World.regrade, World.type, World.draw] * 2,
    *[World.reload, World.confirm] * 3,
]


@pytest.mark.parametrize("seed", [*range(2), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(2, 20))])
def test_a_reading_changes_only_by_its_readers_confirm_and_nothing_typed_is_lost(tmp_path, seed):
    world = World(tmp_path, seed, blind=bool(seed % 2))
    for action in world.random.choices(ACTIONS, k=40):
        tab = world.random.choice(world.tabs)
        print(action.__name__, tab.reader, world.tabs.index(tab))
        action(world, tab)
        world.check()


def test_no_reply_to_a_blind_reader_depends_on_the_model_or_on_another_reader(tmp_path):
    world = World(tmp_path, blind=True)
    folder, page = world.folder, next(world.lab.out.glob("cases/*.html")).name

    def replies():
        basis = Cohort.open(world.lab.out).result(folder).fingerprint
        paths = [f"{route}/{folder}" for route in ("api/results", "api/history", "api/cases", "pictures", "heat")]
        paths += [f"uncertainty/{folder}", f"out/{folder}/report.html", f"out/{folder}/thumbnail.jpg", "api/worklist"]
        paths += ["out/index.html", f"out/cases/{page}"]
        found = [world.client.get(f"/{path}?reader=Bo&of=Al&basis={basis}").data for path in paths]
        for path in (f"measurements/{folder}", "export", f"settlements/{folder}"):
            found.append(world.client.post(f"/api/{path}?reader=Bo", json={"entries": {"basis": basis}}).data)
        own_basis = world.tabs[2].load()["slide"]["basis"].encode()
        return [reply.replace(own_basis, b"") for reply in found]

    before = replies()
    world.lab.grade(PATIENTS, model=seeing(5))
    world.lab.confirm(folder, None, reviewer="Al", note="Seen.")
    assert replies() == before

    assert world.tabs[2].save({}, confirmed=True)["objection"] is None
    assert world.tabs[2].load()["slide"]["model"]["headline"][1] == "Grade Group 5"
    assert world.lab.summary("readings", "blind") == [("Al: 5+5; Bo: benign, blind", "true")]


def test_a_disagreement_is_shown_until_it_is_settled(tmp_path):
    lab = Lab(tmp_path)
    lab.scan("a.bmp", 3)
    (folder,) = lab.grade(PATIENTS)

    def state():
        return (*lab.cases("highest_score", "needs_review")["p1"], *lab.summary("readers_disagree")[0])

    lab.confirm(folder, "3+3", reviewer="Al"), lab.confirm(folder, "4+4", reviewer="Bo")
    assert state() == ("4+4", "true", "true")
    assert "Al: 3+3; Bo: 4+4" in lab.cases("message")["p1"][0]
    cohort = Cohort.open(lab.out)
    cohort.settle(folder, "Al", by="Cy")
    lab.confirm(folder, "3+3", reviewer="al ", note="The same reader.")
    assert state() == ("3+3", "false", "false")
    lab.confirm(folder, "5+5", reviewer="Bo")
    assert state() == ("5+5", "true", "true")
    with pytest.raises(UsageError, match="alone can withdraw"):
        cohort.withdraw(folder, "Cy")
    cohort.withdraw(folder, "Bo")
    assert state() == ("3+3", "false", "false")


def test_a_reading_outlasts_the_deletion_of_its_slides_folder(tmp_path):
    world = World(tmp_path)
    world.confirm(world.tabs[0])
    (world.lab.out / world.folder).rename(tmp_path / "deleted")
    (world.lab.scans / "a.bmp").rename(world.lab.scans / "b.bmp")
    (world.folder,) = world.lab.grade({"b.bmp": "p1"}, model=seeing(5))
    world.check()
    assert world.lab.confirm(world.folder, None, reviewer="Al", note="Only a note.").verdict == "3+3"


def test_a_signed_case_keeps_its_figures_as_another_kind_of_specimen(tmp_path):
    world = World(tmp_path)
    world.confirm(world.tabs[0])
    before = world.lab.tables()["cases.csv"]
    world.lab.grade(PATIENTS, model=seeing(5), specimen="resection")
    assert world.lab.tables()["cases.csv"] == before


def test_what_contradicts_itself_or_has_no_name_is_not_confirmed(tmp_path):
    world = World(tmp_path, value=1)
    tab, found = world.tabs[0], {"intraductal_in_grade": "present", "intraductal": "absent"}
    assert "marked absent" in tab.save(found, confirmed=True)["objection"]["text"]
    assert Tab(world, "").send("PUT", "reviews", json={"entries": {"confirmed": True}}).status_code == 400
    assert world.lab.summary("review") == [("draft",)]
    cribriform = Corrections(confirmed=True, cribriform="present")
    assert Cohort.open(world.lab.out).save_review(world.folder, cribriform).final.call == "suspicious"
    with pytest.raises(UsageError, match="marked absent"):
        world.lab.confirm(world.folder, None, **found)


def test_an_import_confirms_no_contradiction(tmp_path):
    lab = Lab(tmp_path)
    lab.scan("a.bmp", 3)
    (folder,) = lab.grade(mpp=2)
    Cohort.open(lab.out).save_review(folder, Corrections(intraductal="absent", intraductal_in_grade="present"))
    (tmp_path / "scores.csv").write_text("image,score\nscans/a.bmp,4+4")
    with pytest.raises(UsageError, match=r"a\.bmp: the review contradicts itself.*Intraductal"):
        import_reviews(tmp_path / "scores.csv", lab.out, confirm=True)
    import_reviews(tmp_path / "scores.csv", lab.out)
    assert lab.summary("review", "reviewed_score") == [("draft", "4+4")]


def test_an_export_says_whose_mask_is_at_another_scale_and_what_is_a_resection(tmp_path):
    lab = Lab(tmp_path)
    lab.scan("a.bmp", 3)
    for reader, mpp in (("Al", 2), ("Bo", 2.2)):
        (folder,) = lab.grade(mpp=mpp, specimen="resection")
        lab.confirm(folder, "3+3", reviewer=reader)
    assert export(lab.out, tmp_path / "r.csv").left_out == ["a.bmp: the mask of Al, made at another scale."]
    (entry,) = read_manifest(tmp_path / "r.csv")
    assert ([mask is None for mask in entry.masks], entry.specimen) == ([True, False], "resection")


def test_a_program_that_confirms_the_model_does_not_sign_a_blind_readers_clean_map(tmp_path):
    world = World(tmp_path, blind=True)
    world.tabs[0].save({"score": "4+4"}, confirmed=True)
    assert world.lab.confirm(world.folder, None).verdict == "3+3"
    world.tabs[2].save({}, confirmed=True)
    assert world.lab.summary("readings") == [("Al: 4+4, blind; unnamed: 3+3; Bo: benign, blind",)]


def test_a_blind_readers_clean_map_is_never_exported_as_the_models_answer_accepted(tmp_path):
    world = World(tmp_path, blind=True)
    world.tabs[0].save({"score": "4+4"}, confirmed=True)
    world.tabs[0].load()
    world.tabs[0].save({"score": None}, confirmed=True, accepts="benign")
    export(world.lab.out, tmp_path / "reviewed.csv")
    (entry,) = read_manifest(tmp_path / "reviewed.csv")
    assert (entry.label_origin, str(entry.score)) == ("corrected", "benign")


def test_an_imported_score_signs_nothing_that_another_reader_entered(tmp_path):
    world = World(tmp_path)
    world.tabs[0].save({"cribriform": "present", "note": "Al's.", "outlines": [band("4", 20)]}, confirmed=True)
    (tmp_path / "scores.csv").write_text("image,score\nscans/a.bmp,benign")
    import_reviews(tmp_path / "scores.csv", world.lab.out, confirm=True, reviewer="Bo")
    reading = Cohort.open(world.lab.out).reviews(world.folder).confirmed
    assert (reading.verdict, reading.note, reading.outlines) == ("benign", "", [])


def test_a_reading_without_tissue_is_not_changed_by_what_a_later_result_sees(tmp_path):
    world = World(tmp_path)
    everything = {"label": "excluded", "rings": [[(0, 0), (999, 0), (999, 999), (0, 999)]]}
    world.lab.confirm(world.folder, None, outlines=[everything])
    (world.lab.out / world.folder / "result.json").write_text("{")
    assert Cohort.open(world.lab.out).row(world.folder).final_status == "no_tissue"


def test_a_suspicion_that_has_no_place_outlasts_a_stroke(tmp_path):
    world = World(tmp_path, value=1)
    result = Cohort.open(world.lab.out).result(world.folder).with_suspicion(True)
    assert corrected(result, Corrections(outlines=[band("excluded", 0)])).call == "suspicious"


@pytest.fixture
def uncounted(tmp_path):
    """A slide of 3+3 with a speck of pattern 4 that does not count, and its folder."""
    lab, mask = Lab(tmp_path), np.zeros((80, 340), np.uint8)
    mask[20:60, 20:320] = 3
    mask[20:60, 300:320] = 1
    mask[35:43, 100:108] = 4
    save(lab.scans / "a.bmp", paint(mask))
    ((folder, result),) = lab.grade(PATIENTS).items()
    assert (result.score, result.percent["4"] > 0) == ("3+3", True)
    return lab, folder


def test_a_signed_report_says_that_a_pattern_does_not_count(uncounted):
    lab, folder = uncounted
    assert "too little evidence" in lab.confirm(folder, None).measured.grade_note
    assert "Pattern 4: 1% of the tumour, not in the score" in next(lab.out.glob("cases/*.txt")).read_text("utf-8")


@pytest.mark.parametrize(("edited", "score"), [("benign tissue", "3+3"), ("no pattern 3", "4+4")])
def test_a_pattern_that_does_not_count_comes_back_from_qupath_as_it_left(uncounted, edited, score):
    lab, folder = uncounted
    export(lab.out, lab.top / "qupath", "qupath")
    outlines = json.loads((path := lab.top / "qupath/a.geojson").read_bytes())
    four, three = outlines["features"]
    corner = {"type": "Polygon", "coordinates": [[(1240, 0), (1300, 0), (1300, 300), (1240, 300), (1240, 0)]]}
    benign = {"type": "Feature", "geometry": corner, "properties": {"classification": {"name": "Benign"}}}
    path.write_text(json.dumps(outlines | {"features": [four, three, benign] if edited == "benign tissue" else [four]}))
    (row,) = import_reviews(lab.top / "qupath/manifest.csv", lab.out, confirm=True).rows
    assert (row.folder, row.final.score) == (folder, score)


@pytest.mark.parametrize(
    ("blind", "entered", "origin", "score"),
    [
        (False, {}, "accepted", "3+3"),
        (False, {"score": "3+3", "note": "Agreed."}, "accepted", "3+3"),
        (False, {"score": "4+4"}, "corrected", "4+4"),
        (False, {"outlines": [band("benign", 100)]}, "corrected", "3+3"),
        (True, {"score": "3+3"}, "blind", "3+3"),
    ],
)
def test_an_exported_label_says_how_much_it_owes_to_the_model(tmp_path, blind, entered, origin, score):
    world = World(tmp_path, blind=blind)
    world.tabs[0].save(entered, confirmed=True)
    export(world.lab.out, tmp_path / "reviewed.csv")
    (entry,) = read_manifest(tmp_path / "reviewed.csv")
    assert (entry.label_origin, str(entry.score)) == (origin, score)
