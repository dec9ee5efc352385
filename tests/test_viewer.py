"""The viewer's server: who it answers, what it serves, and where it listens."""

import mimetypes
import os
import shutil
import socket

import numpy as np
import pytest
from helpers import ORACLE, grade_painted, paint, save
from hypothesis import given
from hypothesis import strategies as st
from viewing import TOKEN, grade_case, two_cores, write_slide

import gleason
from gleason.cohort import Cohort
from gleason.geometry import Box
from gleason.grading.corrections import corrected
from gleason.pictures import from_jpeg
from gleason.results import Corrections, Row
from gleason.results.corrections import Outline
from gleason.viewer import make_app, make_server
from gleason.viewer.access import Access
from gleason.viewer.findings import describe_findings
from gleason.viewer.order import audit_in_words, learning_order
from gleason.viewer.server import resume_server


@pytest.fixture
def out(tmp_path):
    grade_case(tmp_path)
    return tmp_path / "out"


@pytest.fixture
def folder(out):
    return next(row.folder for row in Cohort.open(out).rows if row.title == "one.tif")


def test_nothing_is_served_without_the_token(out, folder):
    access = Access(TOKEN)
    app = make_app(out, access=access)
    stranger = app.test_client()
    for path in ("/", "/api/worklist", f"/tiles/6/0/0/{folder}", f"/out/{folder}/report.html", "/?token=wrong-é"):
        assert stranger.get(path).status_code == 403
    assert stranger.put(f"/api/reviews/{folder}", json={}).status_code == 403

    single_use = access.single_use_token()
    for token in (TOKEN, single_use):
        browser = app.test_client()
        assert browser.get(f"/?token={token}").status_code == browser.get("/api/worklist").status_code == 200
    assert stranger.get(f"/?token={single_use}").status_code == 403


def test_a_server_has_a_token_of_its_own_unless_it_is_told_otherwise(out):
    first, second, unguarded = make_server(out), make_server(out), make_server(out, token="")
    for server in (first, second, unguarded):
        server.server_close()
    client = first.app.test_client()
    assert client.get("/api/worklist").status_code == client.get(second.address).status_code == 403
    assert client.get(first.address).status_code == 200
    assert unguarded.app.test_client().get(unguarded.address).status_code == 200


def test_other_hosts_sites_and_files_are_refused(out, folder):
    client, address = make_app(out).test_client(), f"/api/reviews/{folder}"
    edit = {"version": client.get(f"/api/results/{folder}").json["row"]["version"], "entries": {"score": "5+5"}}
    assert client.get("/api/worklist", headers={"Host": "elsewhere.example"}).status_code == 400
    assert client.put(address, json=edit, headers={"Origin": "http://elsewhere.example"}).status_code == 403
    assert client.put(address, json=edit, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert client.put(address, data="{}", content_type="text/plain").status_code == 403
    assert "ambiguous" in client.put(address, json=edit | {"entries": {"score": "7"}}).json["error"]
    assert Cohort.open(out).reviews(folder).latest is None

    (out / "notes").mkdir()
    (out / "notes/report.html").write_text("private")
    for path in ("/out/notes/report.html", "/api/results/notes", f"/out/{folder}/maps.npz", "/static/../app.py"):
        assert client.get(path).status_code == 404
    assert client.put(address, json=edit, headers={"Origin": "http://localhost"}).status_code == 200


def test_scripts_are_scripts_whatever_the_system_calls_them(out, monkeypatch):
    monkeypatch.setattr(mimetypes, "guess_type", lambda *_: ("text/plain", None))
    client = make_app(out).test_client()
    for path in ("/static/main.js", "/leaflet/leaflet-src.esm.js"):
        assert client.get(path).mimetype == "text/javascript"
    assert client.get("/static/style.css").mimetype == "text/css"


def test_a_librarys_message_never_reaches_the_page(out, folder, monkeypatch):
    client = make_app(out).test_client()
    monkeypatch.setattr("gleason.viewer.api.describe_findings", lambda *_: np.zeros(0).max())
    answer = client.get(f"/api/results/{folder}")
    assert answer.status_code == 500 and "zero-size" not in answer.text


def test_tiles_are_the_graded_slides_pixels_and_never_another_slides(out, folder, tmp_path):
    path = tmp_path / "one.tif"
    with gleason.open_slide(path) as slide:
        pixels = slide.read(Box(0, 0, 512, 512), 2).astype(int)[90:230, 90:]

    def error_and_problem(client):
        tile = from_jpeg(client.get(f"/tiles/6/0/0/{folder}").data)[90:230, 90:]
        return np.abs(tile - pixels).mean(), client.get(f"/api/results/{folder}").json["slide"]["problem"]

    client = make_app(out).test_client()
    assert error_and_problem(client) == (pytest.approx(0, abs=3), "")
    (tmp_path / "moved").mkdir()
    shutil.copy(path, tmp_path / "moved/one.tif")
    write_slide(path, two_cores([5, 5, 5]))
    error, problem = error_and_problem(client)
    assert error < 3 and "not the slide that was graded" in problem
    path.unlink()
    assert "no longer at" in error_and_problem(client)[1]
    assert error_and_problem(make_app(out, slides=tmp_path / "moved").test_client())[1] == ""


def test_a_folder_keeps_its_port_and_token_until_the_port_is_taken(out, tmp_path, monkeypatch):
    monkeypatch.setattr("gleason.viewer.server.get_app_dir", lambda name: tmp_path / "settings")

    def started(port=0):
        server = resume_server(out, port, None, with_token=True)
        server.server_close()
        return server.port, server.address.partition("?token=")[2]

    port, token = started()
    assert started() == (port, token) and len(token) >= 32
    if os.name == "posix":
        assert (tmp_path / "settings/viewer").stat().st_mode & 0o077 == 0
    with socket.create_server(("127.0.0.1", port)):
        assert started()[0] != port
        with pytest.raises(gleason.GleasonError, match=f"port {port} is in use"):
            make_server(out, port)


def test_a_close_up_shows_the_tissue_in_doubt_and_not_the_glass_amid_it(tmp_path):
    mask = np.zeros((200, 200), np.uint8)
    mask[20:180, 20:50] = mask[150:180, 20:180] = 1
    pixels = paint(mask)
    pixels[160:720, 80:200] = pixels[600:720, 80:640] = (20, 110, 60)  # ink, in the shape of an L
    (folder,) = gleason.grade_cohort(save(tmp_path / "inked.png", pixels), tmp_path / "out", 2, model=ORACLE)
    reason = make_app(tmp_path / "out").test_client().get(f"/api/results/{folder}").json["slide"]["review_reasons"][0]
    x, y = map(round, reason["centres"][0])
    assert (reason["kind"], pixels[y, x].tolist()) == ("unexamined", [20, 110, 60])


@pytest.fixture(scope="module")
def benign(tmp_path_factory):
    return grade_painted(tmp_path_factory.mktemp("benign"), np.ones((60, 60), np.uint8))[0]


@given(st.lists(st.tuples(st.floats(0, 240), st.floats(0, 240)), min_size=3, max_size=30))
def test_the_rings_that_the_page_draws_hold_exactly_their_foci(benign, ring):
    drawn = Corrections(outlines=[Outline(label="3", rings=[ring])])
    by_rings = [Outline(label="3", rings=focus["rings"]) for focus in describe_findings(benign, drawn)["foci"]]
    assert np.array_equal(*(corrected(benign, each).maps.classes for each in (drawn, Corrections(outlines=by_rings))))


def test_an_audit_with_nothing_to_draw_says_so():
    assert "of 0 drawn" in audit_in_words([])


def test_the_audit_is_a_sample_of_the_passed_slides_that_the_reader_cannot_choose(out):
    cohort = Cohort.open(out)
    passed, doubtful = (
        next(row for row in cohort.rows if row.result.call == call) for call in ("benign", "suspicious")
    )
    rows = [passed.model_copy(update={"folder": f"passed-{number}"}) for number in range(50)]
    rows += [doubtful.model_copy(update={"folder": f"doubtful-{number}"}) for number in range(40)]
    first = learning_order(rows)[:20]
    assert [name.startswith("passed") for name in first] == [False, False, False, False, True] * 4

    missed = cohort.save_review(passed.folder, Corrections(confirmed=True, score="3+3"))
    cleared = cohort.save_review(passed.folder, Corrections(confirmed=True, score="benign"))
    read = {
        first[4]: missed,
        first[9]: cleared,
        first[14]: cleared,
        first[19]: cleared,
        learning_order(rows)[-1]: missed,
    }
    rows = [Row.of(passed.result.model_copy(update={"patient": name}), name, row.reviews) for name, row in read.items()]
    assert "a miss in 1 of 4 patients, 25% (95% interval 1% to 81%)" in audit_in_words(rows)
