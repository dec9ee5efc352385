"""The viewer's page, in real browsers."""

import re
import shutil

import numpy as np
import pytest
from helpers import ORACLE, wait_for
from labs import seeing
from playwright.sync_api import expect, sync_playwright
from viewing import MODEL, ODD_NAME, PIXELS_PER_CELL, Viewer, grade_case, two_cores, write_slide

import gleason
from gleason.cohort import Cohort
from gleason.datasets import read_manifest

expect.set_options(timeout=15_000)


@pytest.fixture(scope="module")
def browser():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking", "--disable-quic", "--disable-gpu"]
        )


@pytest.fixture
def viewer(tmp_path):
    grade_case(tmp_path)
    viewer = Viewer(tmp_path / "out")
    yield viewer
    viewer.stop()


@pytest.fixture
def open_tab(browser):
    """Opens an address. The test fails on a script error, an alert, or a request to another computer."""
    context, faults = browser.new_context(viewport={"width": 1300, "height": 760}), []
    context.on("weberror", lambda error: faults.append(error.error))
    context.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url))
    context.on("dialog", lambda box: box.accept() if box.type == "beforeunload" else faults.append(box.message))

    def open_(address, reader="Reader"):
        page = context.new_page()
        page.add_init_script(f"sessionStorage.reviewer ??= '{reader}'")
        page.goto(address)
        expect(page.locator("#review-state")).not_to_be_empty()
        return page

    yield open_
    context.close()
    assert not faults


def view_of(address):
    """The centre in level-0 pixels, and the zoom."""
    return [float(each) for each in re.search(r"at=([^&]+)", address)[1].split("_")]


def from_centre(address, column, row):
    """How far from the stage's centre a cell of the map lies, in pixels of the screen."""
    x, y, zoom = view_of(address)
    return [(cell - centre / PIXELS_PER_CELL) * 2**zoom / 16 for cell, centre in ((column, x), (row, y))]


def on_screen(page, cell):
    box, (x, y) = page.locator("#stage").bounding_box(), from_centre(page.evaluate("location.href"), *cell)
    return box["x"] + box["width"] / 2 + x, box["y"] + box["height"] / 2 + y


def drag(page, first, *others):
    page.mouse.move(*on_screen(page, first))
    page.mouse.down()
    for cell in others:
        page.mouse.move(*on_screen(page, cell), steps=2)
    page.mouse.up()


def press(page, *keys):
    for key in keys:
        page.keyboard.press(key)


def shows(page, **texts):
    for name, text in texts.items():
        expect(page.locator(f"#{name.replace('_', '-')}")).to_contain_text(text)


def test_missed_cancer_is_drawn_measured_confirmed_and_exported(viewer, open_tab):
    page = open_tab(viewer.address(ODD_NAME))
    shows(page, title=ODD_NAME, verdict="No cancer")
    page.get_by_role("button", name="Polygon").click()
    page.get_by_role("button", name="Gleason 4").click()
    for corner in ((100, 10), (200, 10), (200, 70), (100, 70)):
        page.mouse.click(*on_screen(page, corner))
    press(page, "Enter")
    shows(page, verdict="4+4", summary="0.8 of 4.8 mm")

    press(page, "b", "e")
    drag(page, (150, 10), (150, 70))
    expect(page.locator("#stage .focus")).to_have_count(2)
    press(page, "v")
    page.mouse.click(*on_screen(page, (120, 40)))
    press(page, "3")
    shows(page, summary="Gleason 3: 5")
    press(page, "a", "5")
    shows(page, verdict="5+5")
    press(page, "Control+z", "Control+z")
    shows(page, verdict="4+4")
    press(page, "Control+Shift+z", "Control+Shift+z", "r")
    shows(page, verdict="5+5")
    drag(page, (50, 100), (300, 100))
    expect(page.locator(".ruler-length")).to_have_text(re.compile(r"^(1\.99|2|2\.01) mm$"))

    page.get_by_label("Reviewer").fill("Reader 1")
    page.locator("#assessments summary").click()
    page.get_by_role("radiogroup", name="Cribriform glands").get_by_label("Present").check()
    page.get_by_role("radiogroup", name="Perineural invasion").get_by_label("Absent").check()
    press(page, "ArrowRight")  # which moves the slide, not the answer
    page.get_by_role("button", name="Confirm").dblclick()
    expect(page.locator("#review-state")).to_have_text("confirmed")
    reviews = viewer.reviews(ODD_NAME)
    review = reviews.confirmed
    assert (reviews.draft, review.measured.score, review.reviewer) == (None, "5+5", "Reader 1")
    assert (review.cribriform, review.perineural_invasion, review.intraductal) == ("present", "absent", "not assessed")
    assert review.outlines[0].rings[0][0] == pytest.approx((100 * PIXELS_PER_CELL, 10 * PIXELS_PER_CELL), abs=3)

    page.get_by_role("button", name="Export reviews").click()
    shows(page, export_outcome="Wrote 1 confirmed review")
    press(page, "Escape")
    assert str(read_manifest(viewer.out / "reviewed.csv")[0].score) == "5+5"
    page.locator("#belongs").get_by_role("link", name="Case c").click()
    expect(page.locator(".cards li")).to_contain_text(["3+4", "5+5", "suspicious"])
    shows(page, verdict="5+5", case_report="Reader 1")


@pytest.mark.slow
@pytest.mark.ci
def test_cores_are_regrouped_and_undoing_everything_leaves_no_draft(viewer, open_tab):
    page = open_tab(viewer.address("one.tif"))
    cores = page.locator("#cores tbody tr")
    press(page, "k")
    drag(page, (220, 5), (335, 5), (335, 90), (220, 90))
    expect(cores).to_contain_text(["3+3", "benign", "4+4"])
    for number in (2, 3):
        page.get_by_label(f"Tick Core {number}").check()
    page.get_by_label("Join the ticked cores").click()
    expect(cores).to_contain_text(["3+31.6", "4+43.2"])
    page.get_by_label("Tick Core 2").check()
    page.get_by_label("Exclude the ticked cores").click()
    shows(page, verdict="3+3")
    page.get_by_label("Score").select_option("benign")
    shows(page, verdict="No cancer", review_state="draft")
    expect(page.locator("#stage .focus")).to_have_count(0)
    expect(page.locator("#summary")).not_to_contain_text("Tumour")

    press(page, *["Control+z"] * 4)
    shows(page, verdict="3+4", review_state="not reviewed")
    assert viewer.reviews("one.tif").latest is None


@pytest.mark.slow
@pytest.mark.ci
def test_two_tabs_lose_nothing(viewer, open_tab):
    first, second = open_tab(viewer.address("one.tif")), open_tab(viewer.address("one.tif"))
    first.get_by_label("Score").select_option("4+4")
    press(first, "Escape", "c")
    shows(first, review_state="confirmed")
    first.get_by_label("Note").fill("from the first tab")
    shows(first, review_state="draft", standing="Confirmed as 4+4")

    second.get_by_label("Note").fill("from the second tab")
    shows(second, unsaved="reviewed elsewhere", review_state="not saved")
    assert viewer.reviews("one.tif").draft.note == "from the first tab"
    second.get_by_role("button", name="Keep mine").click()
    shows(second, review_state="draft", standing="Confirmed as 4+4")
    reviews = viewer.reviews("one.tif")
    assert (reviews.confirmed.score, reviews.draft.note) == ("4+4", "from the second tab")
    assert "from the first tab" in [past.review.note for past in reviews.history]

    first.get_by_label("Note").fill("from the first tab, again")
    shows(first, unsaved="reviewed elsewhere")
    first.get_by_label("Note").fill("typed after the conflict")
    first.get_by_role("button", name="Show the stored version").click()
    expect(first.get_by_label("Note")).to_have_value("from the second tab")
    expect(first.locator("#unsaved")).to_be_hidden()
    assert viewer.reviews("one.tif").history[-1].review.note == "typed after the conflict"


@pytest.mark.slow
@pytest.mark.ci
def test_a_regrade_is_only_a_second_opinion(viewer, open_tab, tmp_path):
    page = open_tab(viewer.address(ODD_NAME))
    press(page, "c")
    shows(page, review_state="confirmed")
    gleason.grade_cohort(tmp_path / "list.csv", viewer.out, model=seeing(5))
    page.get_by_label("Note").fill("seen")
    page.get_by_role("button", name="Confirm").click()
    wait_for(lambda: viewer.reviews(ODD_NAME).confirmed.note == "seen")
    page.reload()
    shows(page, verdict="No cancer", review_state="confirmed", notices="the model says 5+5", worklist="model differs")
    page.get_by_text("Look at the model's result").click()
    shows(page, preview="Grade Group 5", verdict="No cancer")
    expect(page.locator("#stage .focus")).to_have_count(2)

    page.get_by_text("Work from it").click()
    shows(page, verdict="5+5", review_state="draft", notices="")
    expect(page.locator("#notices")).to_be_empty()
    press(page, "Shift+C")
    shows(page, objection="changes the signed diagnosis from benign to 5+5")
    press(page, "Enter")
    assert viewer.reviews(ODD_NAME).confirmed.verdict == "benign"
    page.get_by_role("button", name="Confirm", exact=True).click()
    page.get_by_role("button", name="Confirm as 5+5").click()
    shows(page, review_state="confirmed", title=ODD_NAME)

    page.locator("#history summary").click()
    page.get_by_label("Restore benign").first.click()
    shows(page, verdict="No cancer", notices="Look at the model's result")


@pytest.mark.slow
@pytest.mark.ci
def test_a_draft_of_a_result_that_was_replaced_unseen_moves_to_the_new_one(viewer, open_tab, tmp_path):
    page = open_tab(viewer.address("one.tif"))
    gleason.grade_cohort(tmp_path / "one.tif", viewer.out, model=seeing(4))
    page.get_by_label("I have checked").check()
    page.get_by_label("Note").fill("seen")
    page.get_by_role("button", name="Keep mine as the draft").click()
    shows(page, review_state="draft", verdict="4+4")
    draft = viewer.reviews("one.tif").draft
    assert (draft.note, draft.rest_is_benign) == ("seen", False)
    page.get_by_text("Discard the draft").click()
    shows(page, review_state="not reviewed")
    assert viewer.reviews("one.tif").draft is None


@pytest.mark.slow
@pytest.mark.ci
def test_two_blind_readers_disagree_and_settle(viewer, open_tab):
    viewer.stop()
    viewer.start(blind=True)
    first, second = open_tab(viewer.address("one.tif"), "Al"), open_tab(viewer.address("one.tif"), "Bo")
    for page, pattern in ((first, "4"), (second, "3")):
        shows(page, verdict="No cancer", worklist="not read")
        press(page, "b", pattern)
        drag(page, (100, 40), (200, 40))
        shows(page, review_state="draft")
    press(first, "c")
    shows(first, review_state="confirmed", summary="The model: Gleason 3+4", standing="blind")
    second.reload()
    shows(second, verdict="3+3")
    assert not re.search(
        r"3\+4 ?=|4\+4|The model|\bAl\b", second.locator("main").inner_text().partition("Your review")[0]
    )
    press(second, "c")
    shows(second, review_state="readers disagree", readings="4+4", worklist="readers disagree")
    second.get_by_label("Settle for Al").click()
    shows(second, review_state="confirmed", standing="Settled by Bo")
    assert viewer.reviews("one.tif").in_words == "Bo: 3+3, blind; Al: 4+4, blind"

    third = first.context.new_page()  # the browser knows the last reader's name, but it may be somebody else now
    third.goto(viewer.address("one.tif"))
    third.get_by_label("Name to sign with").fill("Cy")
    press(third, "Enter")
    shows(third, verdict="No cancer marked", count="0 confirmed")


@pytest.mark.slow
@pytest.mark.ci
def test_links_keep_the_filter_and_a_case_opens_at_its_top(viewer, open_tab):
    page = open_tab(f"{viewer.address('one.tif')}&state=open")
    page.set_viewport_size({"width": 1300, "height": 400})
    for _ in range(2):
        page.locator("#belongs").get_by_text("Case c").click()
        shows(page, sheet="Highest grade")
        assert page.locator("#sheet").evaluate("sheet => sheet.scrollTop") == 0
        page.locator("#sheet a[href*='slide=one']").first.click()
        shows(page, title="one.tif")
        assert "state=open" in page.url
        press(page, "g")
        shows(page, title="Case c")
        assert page.locator("#sheet").evaluate("sheet => { sheet.scrollTop = 150; return sheet.scrollTop }") > 0
        press(page, "n")
        shows(page, title="one.tif")


@pytest.mark.slow
@pytest.mark.ci
def test_nothing_is_confirmed_by_accident_or_without_a_name(viewer, open_tab):
    page = open_tab(viewer.address("one.tif"), reader="")
    page.locator("#assessments summary").click()
    page.get_by_label("Type").press_sequentially("acinar")
    page.get_by_label("Filter by review").press("Shift+C")
    page.get_by_role("radiogroup", name="within the graded tumour").get_by_label("Present").check()
    page.get_by_text("Mark the rest absent").click()
    page.get_by_label("Score").select_option("4+3")
    page.locator("#stage").focus()
    press(page, "p", "e")
    drag(page, (5, 5), (335, 5), (335, 100), (5, 100))
    shows(page, summary="painted benign", title="one.tif")
    press(page, "c")
    page.get_by_label("Name to sign with").fill("Cy")
    press(page, "Enter")
    shows(page, objection="painted benign")
    press(page, "Escape")
    assert viewer.reviews("one.tif").confirmed is None

    page.get_by_label("Note").fill("typed just before")
    page.get_by_role("button", name="Remove all").click()
    page.locator("#stage").focus()
    press(page, "c")
    shows(page, review_state="confirmed")
    review = viewer.reviews("one.tif").confirmed
    assert (review.reviewer, review.histological_type, review.intraductal) == ("Cy", "acinar adenocarcinoma", "present")
    page.reload()
    page.locator("#history summary").click()
    shows(page, versions="1 outline; Present: intraductal, intraductal in grade; 8 absent; “typed just before”")


@pytest.mark.slow
@pytest.mark.ci
def test_the_worklist_holds_still_and_finds_a_mended_slide(viewer, open_tab, tmp_path):
    page = open_tab(viewer.address("broken.tif"))
    write_slide(tmp_path / "broken.tif", two_cores([4, 4, 4]))
    gleason.grade_cohort(tmp_path / "list.csv", viewer.out, model=MODEL)
    page.reload()
    shows(page, title="broken.tif", verdict="4+4")

    page.set_viewport_size({"width": 1300, "height": 290})
    page.locator("#worklist").evaluate("list => list.scrollTo(0, 70)")
    box = page.locator("#worklist").get_by_text(ODD_NAME).bounding_box()
    page.mouse.dblclick(box["x"] + 20, box["y"] + box["height"] + 5, delay=60)
    shows(page, title=ODD_NAME, verdict="No cancer")
    assert page.locator("#worklist").evaluate("list => list.scrollTop") == 70

    page.route("**/tiles/**", lambda route: route.abort())
    page.get_by_label("Search").fill("Grade Group 4")
    press(page, "Enter")
    shows(page, title="broken.tif", count="1 result", lost_tiles="could not be loaded")
    press(page, "h", "f")
    shows(page, toast="Focus 1 of 1")
    page.reload()
    expect(page.get_by_label("Heat map")).to_be_checked()


@pytest.mark.slow
@pytest.mark.ci
def test_a_failed_save_is_marked_and_outlasts_a_reload_and_a_restart(viewer, open_tab):
    page = open_tab(viewer.address("one.tif"))
    page.route("**/api/reviews/**", lambda route: route.abort())
    press(page, "a", "5", "c")
    shows(page, unsaved="Not saved: one.tif", review_state="not saved")
    page.reload()
    shows(page, unsaved="Not saved: one.tif", verdict="5+5")

    viewer.stop()
    page.unroute("**/api/reviews/**")
    press(page, "n")
    shows(page, sheet="start it again", unsaved="Not saved: one.tif")
    assert viewer.reviews("one.tif").latest is None
    viewer.start()
    expect(page.locator("#unsaved")).to_be_hidden()
    assert viewer.reviews("one.tif").confirmed.measured.score == "5+5"


@pytest.mark.slow
@pytest.mark.ci
def test_edits_reach_only_the_slide_on_screen(viewer, open_tab):
    (viewer.out / viewer.folders[ODD_NAME] / "maps.npz").write_bytes(b"damaged")
    page = open_tab(viewer.address("one.tif"))
    press(page, "a", "s", "Escape", "n", "ArrowDown", "5", "c")
    shows(page, title=ODD_NAME, sheet="damaged")
    press(page, "n")
    shows(page, verdict="Suspicious")
    before = view_of(page.evaluate("location.href"))
    press(page, "ArrowDown")
    page.wait_for_url(lambda address: "at=" in address and view_of(address)[1] > before[1])

    press(page, "n")
    shows(page, title="broken.tif", no_picture="run gleason grade again")
    expect(page.locator("#no-picture")).to_contain_text("truncated")
    expect(page.locator("#no-picture")).not_to_contain_text("zero-size")
    press(page, "b", "d", "f", "w", "+", "0", "h", "a", "ArrowDown")
    page.get_by_label("Score").select_option("3+4")
    press(page, "Escape", "c")
    shows(page, review_state="confirmed", verdict="3+4")
    assert [row.title for row in Cohort.open(viewer.out).rows if row.review_state] == ["broken.tif"]


@pytest.mark.slow
@pytest.mark.ci
def test_the_place_search_and_zoom_outlast_a_reload_and_back(viewer, open_tab):
    page = open_tab(viewer.address("one.tif"))
    names = page.locator("#worklist .name")
    expect(names).to_have_text(["1 one.tif", f"2 {ODD_NAME}", "10 ten.tif", "broken.tif"])
    page.get_by_label("Filter by group").select_option("2")
    expect(names).to_have_text(["1 one.tif"])
    page.get_by_label("Filter by group").select_option("")
    page.get_by_label("Filter by review").select_option("open")
    page.get_by_label("Search").fill("P2")
    start = page.url
    press(page, "Escape", "+")
    page.wait_for_url(lambda address: view_of(address)[2] == view_of(start)[2] + 1)
    expect(page.locator(".leaflet-control-scale-line")).to_contain_text("· 5×")  # the address may change first
    scale = page.locator(".leaflet-control-scale-line").inner_text()
    press(page, "Shift+C")
    shows(page, title=ODD_NAME, count="2 results")

    page.reload()
    shows(page, title=ODD_NAME, review_state="not reviewed")
    expect(page.get_by_label("Search")).to_have_value("P2")
    assert "token" not in page.url
    page.go_back()
    shows(page, title="one.tif", review_state="confirmed")
    expect(page.locator(".leaflet-control-scale-line")).to_have_text(scale)
    press(page, "n")
    shows(page, title=ODD_NAME)


@pytest.mark.slow
@pytest.mark.ci
def test_a_suspicious_focus_is_found_and_drawn_by_keyboard_on_a_small_screen(viewer, open_tab, tmp_path):
    page = open_tab(viewer.address("ten.tif"))
    page.set_viewport_size({"width": 390, "height": 780})
    expect(page.locator("#stage .doubt")).to_have_count(1)
    page.wait_for_function("() => document.querySelector('.close-up img').naturalWidth > 0")
    for name in ("#cores table", "#review-state", "#confirm", "#verdict"):
        box = page.locator(name).bounding_box()
        assert box["x"] + box["width"] <= 390

    with page.expect_response(lambda response: "/heat/" in response.url and response.ok):
        press(page, "h")
    shows(page, scales="Probability of cancer")
    page.get_by_label("Opacity").fill("0.25")
    expect(page.locator("#stage .shading")).to_have_css("opacity", "0.25")
    press(page, "Escape", "w")
    page.wait_for_url(lambda address: view_of(address)[2] >= 5.5)
    x, y, _ = view_of(page.url)
    assert 120 < x / PIXELS_PER_CELL < 220 and 20 < y / PIXELS_PER_CELL < 60
    press(page, "p", "d", "ArrowRight", "d", "ArrowUp", "d", "Control+z", "ArrowDown", "ArrowDown", "d", "Enter", "c")
    shows(page, verdict="3+3", review_state="confirmed")

    gleason.grade_cohort(tmp_path / "list.csv", viewer.out, model=MODEL, specimen="resection")
    page.reload()
    shows(page, verdict="3+3", notices="Look at the model's result")


@pytest.mark.slow
@pytest.mark.ci
def test_an_array_and_its_cores_link_to_each_other(tmp_path, open_tab):
    disc = (np.hypot(*np.ogrid[-50:50, -50:50]) < 36).astype(np.uint8)
    write_slide(tmp_path / "array.tif", np.block([[disc, 3 * disc], [4 * disc, disc]]))
    gleason.grade_cohort(tmp_path / "array.tif", tmp_path / "out", model=ORACLE, specimen="tma")
    viewer = Viewer(tmp_path / "out")
    page = open_tab(viewer.address("array.tif · A1"))
    page.locator("#array").get_by_role("link", name="A2, 3+3").click()
    shows(page, title="A2", verdict="3+3")
    press(page, "a", "5", "c", "m")
    shows(page, sheet="Grade Group 5", belongs="1 of 4 confirmed")
    fills = page.locator("#sheet .ring").evaluate_all("rings => rings.map(ring => ring.getAttribute('fill'))")
    assert len(set(fills)) == 3
    page.locator("#sheet").get_by_role("link", name="A2, 5+5, confirmed").click()
    shows(page, title="A2", review_state="confirmed")
    viewer.stop()


@pytest.fixture
def firefox(tmp_path):
    program = shutil.which("firefox-esr") or shutil.which("firefox") or pytest.skip("needs Firefox on the PATH")
    from marionette_driver.marionette import Marionette

    driver = Marionette(bin=program, port=0, headless=True, gecko_log=str(tmp_path / "firefox.log"))
    driver.start_session()
    driver.set_window_rect(width=1300, height=850)
    yield driver
    driver.quit(in_app=False)
    driver.cleanup()


@pytest.mark.slow
def test_a_review_in_firefox(viewer, firefox):
    def wait_to_show(name, text):
        wait_for(lambda: text in firefox.find_element("id", name).text)

    def type_keys(keys):
        firefox.actions.sequence("key", "keyboard").send_keys(keys).perform()

    def move_to(mouse, cell):
        x, y = map(round, from_centre(firefox.get_url(), *cell))
        return mouse.pointer_move(x, y, origin=firefox.find_element("id", "stage"))

    firefox.navigate(viewer.address(ODD_NAME))
    wait_to_show("verdict", "No cancer")
    firefox.execute_script("sessionStorage.reviewer = 'Reader'", sandbox=None)
    type_keys("b4")
    mouse = firefox.actions.sequence("pointer", "mouse", {"pointerType": "mouse"})
    move_to(move_to(mouse, (100, 40)).pointer_down(), (200, 40)).pointer_up().perform()
    wait_to_show("verdict", "4+4")
    wait_to_show("review-state", "draft")
    firefox.refresh()
    wait_to_show("verdict", "4+4")

    viewer.stop()
    type_keys("a5c")
    wait_to_show("unsaved", "Not saved")
    viewer.start()
    wait_to_show("review-state", "confirmed")
    assert viewer.reviews(ODD_NAME).confirmed.measured.score == "5+5"
    firefox.navigate(viewer.address("broken.tif"))
    wait_to_show("no-picture", "run gleason grade again")
    firefox.go_back()
    wait_to_show("verdict", "5+5")
    type_keys("g")
    wait_to_show("sheet", "Highest grade")


@pytest.mark.slow
@pytest.mark.ci
def test_cribriform_glands_are_drawn_measured_and_answer_their_own_assessment(viewer, open_tab):
    page = open_tab(viewer.address("one.tif"))
    press(page, "p", "6")
    for corner in ((250, 10), (300, 10), (300, 70), (250, 70)):
        page.mouse.click(*on_screen(page, corner))
    press(page, "Enter")
    shows(page, verdict="3+4", summary="% of pattern 4")
    expect(page.locator("#stage .area.cribriform")).to_have_count(1)

    page.locator("#assessments summary").click()
    answers = page.get_by_role("radiogroup", name="Cribriform glands")
    expect(answers.get_by_label("Present")).to_be_checked()
    answers.get_by_label("Absent").check()
    shows(page, summary="outlined, but marked absent")
    press(page, "Control+z")
    expect(answers.get_by_label("Present")).to_be_checked()
    page.get_by_role("button", name="Mark the rest absent").click()
    page.get_by_role("button", name="Confirm").click()
    expect(page.locator("#review-state")).to_have_text("confirmed")
    review = viewer.reviews("one.tif").confirmed
    assert (review.assessed.cribriform, review.measured.cribriform_percent) == ("present", pytest.approx(50, abs=3))


@pytest.mark.slow
@pytest.mark.ci
def test_the_worklist_starts_with_the_least_sure_slide_but_not_for_a_blind_reader(viewer, open_tab):
    page = open_tab(viewer.address("one.tif"))
    page.get_by_label("Order").select_option("learning")
    expect(page.locator("#worklist .slide").first).to_contain_text("ten.tif")
    shows(page, audit="no slide is confirmed")
    page.get_by_label("Order").select_option("")
    expect(page.locator("#worklist .slide").first).to_contain_text("one.tif")

    viewer.stop()
    viewer.start(blind=True)
    page = open_tab(f"{viewer.address('one.tif')}&order=learning", "Al")
    expect(page.get_by_label("Order")).to_be_hidden()
    expect(page.locator("#worklist .slide").first).to_contain_text("one.tif")
    assert page.evaluate("fetch('/api/order?reader=Al').then(answer => answer.status)") == 403
