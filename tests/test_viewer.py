"""Reviews, the viewer's guards, and its page in a real browser."""

import shutil
import threading

import numpy as np
import pytest
from helpers import rows_of, save
from playwright.sync_api import expect, sync_playwright

import gleason
from gleason.cohort import export_reviews, save_review
from gleason.datasets import read_manifest
from gleason.geometry import Box
from gleason.pictures import from_jpeg
from gleason.results import Corrections, load_review
from gleason.viewer import make_app, make_server

ODD_NAME = "b<img src=x onerror=alert(1)>.tif"


@pytest.fixture
def cohort(core_slide, tmp_path):
    """The output folder, and each slide's folder in it."""
    for name in ("a.tif", ODD_NAME):
        shutil.copy(core_slide, tmp_path / name)
    (tmp_path / "list.csv").write_text(f"image,patient\na.tif,p1\n{ODD_NAME},p2\n")
    return tmp_path / "out", list(gleason.grade_cohort(tmp_path / "list.csv", tmp_path / "out"))


def test_a_review_reaches_the_tables_and_report_and_survives_a_regrade(cohort, tmp_path):
    out, (folder, _) = cohort
    model_result = (out / folder / "result.json").read_bytes()
    save_review(out, folder, Corrections(score="5+5"))
    assert rows_of(out / "cases.csv")[0]["highest_score"] != "5+5"  # only a draft
    save_review(out, folder, Corrections(confirmed=True, score="5+5", cribriform=True, note="=<b>look</b>"))
    assert (out / folder / "result.json").read_bytes() == model_result
    row, case = rows_of(out / "summary.csv")[0], rows_of(out / "cases.csv")[0]
    assert (row["review"], row["reviewed_grade_group"], row["review_note"]) == ("confirmed", "5", "'=<b>look</b>")
    assert (case["highest_score"], case["global_score"]) == ("5+5", "")
    assert "=&lt;b&gt;look" in (out / folder / "report.html").read_text()

    gleason.grade_cohort(tmp_path / "list.csv", out, specimen="resection")
    row = rows_of(out / "summary.csv")[0]
    assert (row["review"], row["reviewed_score"]) == ("confirmed on an earlier result", "5+5")
    assert "earlier result" in (out / folder / "report.html").read_text()
    assert [earlier.score for earlier in save_review(out, folder, Corrections()).earlier] == ["5+5"]


def test_confirmed_reviews_export_as_a_manifest_that_evaluate_takes(cohort, tmp_path):
    out, folders = cohort
    with pytest.raises(gleason.GleasonError, match="no confirmed review"):
        export_reviews(out, tmp_path / "reviewed.csv")
    save_review(out, folders[0], Corrections(confirmed=True))
    save_review(out, folders[1], Corrections(confirmed=True, score="benign"))
    export_reviews(out, tmp_path / "reviewed.csv")
    assert [(each.patient, each.has_mask) for each in read_manifest(tmp_path / "reviewed.csv")] == [
        ("p1", True),
        ("p2", False),
    ]
    sections = gleason.evaluate(tmp_path / "reviewed.csv", tmp_path / "evaluation").sections
    assert (sections["pixels"].metrics["mean_dice"].value, sections["detection"].metrics["accuracy"].value) == (1, 0.5)


def test_other_hosts_sites_and_files_are_refused(cohort):
    out, (folder, _) = cohort
    client, address = make_app(out).test_client(), f"/api/reviews/{folder}"
    assert client.get("/api/worklist", headers={"Host": "elsewhere.example"}).status_code == 400
    assert client.put(address, json={}, headers={"Origin": "http://elsewhere.example"}).status_code == 403
    assert client.put(address, json={}, headers={"Sec-Fetch-Site": "cross-site"}).status_code == 403
    assert client.put(address, data="{}", content_type="text/plain").status_code == 403
    assert client.put(address, json={"score": "7"}).status_code == 400
    assert client.put(address, json={}, headers={"If-Match": "another result"}).status_code == 412
    assert load_review(out, folder) is None
    shutil.copytree(out / folder, out / "unlisted")
    for path in ("/reports/unlisted", "/api/results/unlisted", f"/thumbnails/../out/{folder}", "/static/../app.py"):
        assert client.get(path).status_code == 404
    assert client.put(address, json={}, headers={"Origin": "http://localhost"}).status_code == 200


def test_tiles_are_the_slides_pixels_and_a_moved_slide_still_shows_its_result(cohort, core_slide, tmp_path):
    out, (folder, _) = cohort

    def error_of(app):
        tile = from_jpeg(app.test_client().get(f"/tiles/7/1/0/{folder}").data)
        with gleason.open_slide(core_slide) as slide:
            return np.abs(tile - slide.read(Box(512, 0, 512, 512), 1).astype(int)).mean()

    assert error_of(make_app(out)) < 4
    (tmp_path / "moved").mkdir()
    (tmp_path / "a.tif").rename(tmp_path / "moved/a.tif")
    answer = make_app(out).test_client().get(f"/api/results/{folder}").json
    assert "no longer at" in answer["slide_problem"]
    assert answer["foci"]
    assert 4 < error_of(make_app(out)) < 25
    assert error_of(make_app(out, slides=tmp_path / "moved")) < 4


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking", "--disable-quic"]
        )


@pytest.fixture
def view(browser):
    page, servers, faults = browser.new_page(viewport={"width": 1400, "height": 850}), [], []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("dialog", lambda dialog: faults.append(dialog.message) or dialog.dismiss())
    page.on(
        "request", lambda request: request.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(request.url)
    )

    def open_(out):
        servers.append(make_server(out))
        threading.Thread(target=servers[0].serve_forever, daemon=True).start()
        page.goto(f"http://127.0.0.1:{servers[0].port}/")
        return page

    yield open_
    page.close()
    servers[0].shutdown()
    assert not faults


def test_open_zoom_toggle_review_and_reload(cohort, view):
    out, (folder, _) = cohort
    foci, page = gleason.load_result(out / folder).foci, view(out)
    shapes, scale = page.locator("#stage path"), page.locator(".leaflet-control-scale-line")
    expect(shapes).to_have_count(len(foci))
    with page.expect_response(lambda response: "/tiles/7/" in response.url and response.ok):
        for length in ("300 µm", "200 µm"):
            expect(scale).to_have_text(length)
            page.get_by_role("button", name="Zoom in").click()
    expect(scale).to_have_text("100 µm")

    page.get_by_label("Gleason 4").uncheck()
    expect(shapes).to_have_count(sum(focus.name != "4" for focus in foci))
    page.keyboard.press("o")
    expect(shapes).to_have_count(0)
    for key, layer in (("u", "uncertainty"), ("h", "heat")):
        with page.expect_response(lambda response, layer=layer: f"/{layer}/" in response.url and response.ok):
            page.keyboard.press(key)
    expect(page.locator(".leaflet-image-layer")).to_have_count(2)
    page.keyboard.press("f")
    expect(page.locator("#foci [aria-current]")).to_contain_text("F1")

    for focus in foci:
        page.get_by_label(f"Class of focus {focus.number}", exact=True).select_option("5")
    expect(page.locator("#verdict")).to_contain_text("5+5")
    page.get_by_label("Count core 1").uncheck()
    expect(page.locator("#verdict")).to_contain_text("No tissue left")
    page.get_by_label("Count core 1").check()
    page.get_by_label("Cribriform").check()
    page.get_by_label("Note").fill("fine, on reflection")
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#review-state")).to_have_text("confirmed")

    page.goto(f"{page.url.split('#')[0]}#{folder}")
    page.reload()
    expect(page.locator("#verdict")).to_contain_text("5+5")
    expect(page.get_by_label("Note")).to_have_value("fine, on reflection")
    expect(page.get_by_label("Cribriform")).to_be_checked()
    page.keyboard.press("Shift+N")
    expect(page.locator("#title")).to_have_text(ODD_NAME)
    page.get_by_label("Search").fill("P1")
    expect(page.locator("#worklist li")).to_have_count(1)


def test_an_array_opens_each_core_and_a_reviewed_core_exports_as_its_own_image(core_pixels, tmp_path, view):
    disc = np.hypot(*np.ogrid[-320:320, -320:320])[..., None] < 240
    core = np.where(disc, core_pixels[128:768, 800:1440], np.uint8(246))
    slide = save(tmp_path / "array.png", np.tile(core, (2, 2, 1)))
    gleason.grade_cohort(slide, tmp_path / "out", 1, specimen="tma")
    page = view(tmp_path / "out")
    page.locator("#array").get_by_text("B2").click()
    expect(page.locator("#title")).to_have_text("array.png · B2")
    page.get_by_role("button", name="Confirm").click()
    page.get_by_role("button", name="Export reviews").click()
    expect(page.get_by_role("status")).to_contain_text("Wrote 1 reviewed")
    (entry,) = read_manifest(tmp_path / "out/reviewed.csv")
    assert gleason.grade(entry.image, entry.mpp).tissue_mm2 == pytest.approx(np.pi * 0.24**2, rel=0.1)


def test_the_cohort_page_sorts(cohort, browser):
    page = browser.new_page()
    page.goto((cohort[0] / "index.html").as_uri())
    for first in ("p1", "p2"):
        page.get_by_role("button", name="Case").click()
        expect(page.locator("tbody tr").first).to_contain_text(first)
