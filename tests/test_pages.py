"""The pages of a cohort, as a browser shows and prints them."""

import itertools
import re
import shutil

import numpy as np
import pytest
from helpers import ORACLE, PAINTED_MPP, examination_of, paint, perfect_probabilities, save
from labs import Lab, draw_array
from playwright.sync_api import expect, sync_playwright

import gleason
from gleason.cohort import Cohort
from gleason.evaluation import evaluate
from gleason.report.slide import cohort_index, index_line, slide_report
from gleason.results import Corrections, ReviewReason


def text_of(page):
    return " ".join(re.sub(r"<(style|script).*?</\1>|<[^>]+>", " ", page, flags=re.DOTALL).split())


def report_of(probabilities, examined, unexamined=None, **settings):
    result = gleason.interpret(examination_of(probabilities, examined, unexamined), gleason.Settings(**settings))
    return slide_report(result)


def test_a_benign_report_lists_and_marks_what_was_not_examined():
    mask, hidden = np.ones((60, 400), np.uint8), np.zeros((60, 400), np.uint8)
    hidden[:, :50], hidden[:, 300:325] = 1, 2
    page = report_of(perfect_probabilities(mask), hidden == 0, hidden)
    assert "No cancer found in the tissue examined Not examined: 0.19 mm² under ink; 0.10 mm² out of focus" in text_of(
        page
    )
    for place in ('x="0" y="0" width="50" height="60"', 'x="300" y="0" width="25" height="60"'):
        assert page.count(place) == 2  # on the map, and in a close-up


def test_a_suspicious_report_says_so_first():
    probabilities = perfect_probabilities(np.ones((60, 400), np.uint8))
    probabilities[10:50, 100:140] = (0.4, 0.6, 0, 0)
    text = text_of(report_of(probabilities, np.ones((60, 400), bool)))
    assert "drawn Suspicious" in text
    assert "Places to review" in text
    assert "No cancer found" not in text


def test_a_resection_lists_its_nodules():
    mask = np.repeat(np.uint8([3, 1, 5]), [100, 400, 50])[None].repeat(100, axis=0)
    text = text_of(report_of(perfect_probabilities(mask), mask > 0, specimen="resection"))
    assert re.search(r"Nodule 1 3\+3 .* Nodule 2 5\+5", text)


@pytest.fixture(scope="module")
def cohort(tmp_path_factory):
    """An upright core, which a reviewer has scored, and a benign one."""
    folder = tmp_path_factory.mktemp("pages")
    core = np.pad(np.repeat(np.uint8([3, 1]), [200, 700])[:, None].repeat(60, axis=1), 10)
    save(folder / "upright.bmp", paint(core))
    save(folder / "benign.bmp", paint(core.clip(max=1).T[:, :200]))
    (folder / "list.csv").write_text("image,patient\nupright.bmp,p2\nbenign.bmp,p10")
    upright, _ = gleason.grade_cohort(folder / "list.csv", folder / "out", PAINTED_MPP, model=ORACLE)
    cohort = Cohort.open(folder / "out")
    cohort.save_review(upright, Corrections(confirmed=True, score="5+5", reviewer="R"))
    return cohort


def test_every_page_leads_with_a_confirmed_review(cohort):
    report = (cohort.out / cohort.rows[0].folder / "report.html").read_text(encoding="utf-8")
    reviewed, _, models = report.partition("before review")
    assert "Gleason 5+5 = 10 Grade Group 5 Confirmed by R" in text_of(reviewed)
    assert "Gleason 3+3 = 6" in text_of(models)
    assert [re.findall(r'class="focus" fill="(#\w+)"', part) for part in (reviewed, models)] == [
        ["#0072b2"],
        ["#f0e442"],
    ]
    index = text_of((cohort.out / "index.html").read_text(encoding="utf-8"))
    assert re.search(r"Grade Group 1 0 .* Grade Group 5 1 .* upright.bmp p2 5\+5 confirmed .* 3\+3", index)


@pytest.fixture(scope="module")
def page():
    program = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if program is None:
        pytest.skip("needs Chromium or Chrome on the PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=["--disable-background-networking"])
        yield browser.new_page(viewport={"width": 390, "height": 800})


def test_pages_link_to_each_other_and_fit_a_phone(cohort, page):
    page.goto((cohort.out / "index.html").as_uri())
    for first in ("p2", "p10"):
        page.get_by_role("button", name="Case").click()
        expect(page.locator("tbody tr").first).to_contain_text(first)
    for _ in ("ascending", "descending"):
        page.get_by_role("button", name="Tissue").click()
    expect(page.locator("tbody tr").first).to_contain_text("upright.bmp")
    expect(page.get_by_text("confirmed", exact=True)).to_be_visible()
    for link in ("p2", "upright.bmp", None):
        rights = page.eval_on_selector_all("td, dd, p", "all => all.map(each => each.getBoundingClientRect().right)")
        assert max(rights) <= 390
        if link:
            page.get_by_role("link", name=link).click()
    assert min(page.locator(".map svg").first.bounding_box()[side] for side in ("width", "height")) > 70


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """Every kind of page, with long names, and an evaluation at nine sites."""
    lab, name = Lab(tmp_path_factory.mktemp("crowded")), "S26_0012345_left_apex_" * 3
    core = np.pad(np.repeat(np.uint8([3, 4, 5, 1]), [100, 100, 50, 900])[None].repeat(60, axis=0), 10)
    save(lab.scans / f"{name}.bmp", paint(core))
    save(lab.scans / f"again/{name}.bmp", paint(np.vstack([core, core[:, ::-1]])[:, :600]))
    draw_array(lab.scans / "array.bmp")
    lines = [f"scans/{name}.bmp,{name},biopsy", f"scans/again/{name}.bmp,{name},resection"]
    lines += ["scans/array.bmp,NA,tma", f"scans/{name}-lost.bmp,{name},"]
    (lab.top / "list.csv").write_text("\n".join(["image,patient,specimen", *lines]))
    first, *_ = lab.grade(lab.top / "list.csv", PAINTED_MPP)
    lab.confirm(first, "4+3", reviewer=name, note=name)

    scores = ["benign", "3+3", "3+4", "4+3", "4+4", "4+5"]
    lines = [f"{name}{n},{scores[n % 6]},University_Hospital_{n // 6},{scores[n % 7 % 6]},0.{n}" for n in range(54)]
    (lab.top / "truth.csv").write_text("\n".join(["image,score,site,a,b", *lines]))
    (lab.top / "called.csv").write_text("\n".join(["image,a,b,score,cancer_probability", *lines]))
    evaluate(lab.top / "truth.csv", lab.top / "evaluation", predictions=lab.top / "called.csv")
    return lab


# Whatever reaches past the page, or holds more than it shows. What a picture holds is clipped on purpose.
TOO_WIDE = """() => [...document.querySelectorAll("main, main *:not(svg *)")].filter((each) =>
    each.getBoundingClientRect().right > innerWidth + 1 || each.getBoundingClientRect().left < -1
    || (each.matches("main, .scroll, .map-room, td, th, dd") && each.scrollWidth > each.clientWidth + 1)
).map((each) => each.outerHTML.slice(0, 80))"""
PAPERS = [("screen", 390), ("screen", 1280), ("print", 688)]  # the last is A4 less its margins


@pytest.fixture(scope="module", params=PAPERS, ids=["phone", "desktop", "A4"])
def sized_page(page, request):
    sized = page.context.browser.new_page(viewport={"width": request.param[1], "height": 800})
    sized.emulate_media(media=request.param[0])
    yield sized
    sized.close()


def test_nothing_on_any_page_is_wider_than_the_page(crowded, sized_page):
    too_wide = {}
    for path in sorted(crowded.top.rglob("*.html")):
        sized_page.goto(path.as_uri())
        too_wide[path.relative_to(crowded.top).as_posix()] = sized_page.evaluate(TOO_WIDE)[:3]
    assert len(too_wide) == 11
    assert {name: found for name, found in too_wide.items() if found} == {}


def test_a_printed_evaluation_has_every_site(crowded, page):
    pdf = pytest.importorskip("pypdfium2")
    page.goto((crowded.top / "evaluation/report.html").as_uri())
    text = "".join(each.get_textpage().get_text_range() for each in pdf.PdfDocument(page.pdf(format="A4")))
    by_site = "".join(text.partition("By site")[2].split())
    assert all(f"University_Hospital_{site}" in by_site for site in range(9))


@pytest.mark.parametrize("shape", [(60, 1200), (900, 100), (300, 300), (100, 300)])
def test_no_label_on_a_map_covers_another(sized_page, shape):
    mask = np.ones(shape, np.uint8)
    mask[10:50, 10:60] = 4
    result = gleason.interpret(examination_of(perfect_probabilities(mask), mask > 0), gleason.Settings())
    corners = np.random.default_rng(0).integers(0, 400, (7, 2)).tolist()
    reasons = [ReviewReason(kind="other", text="Look.", places=[(x, y, x + 80, y + 80)]) for x, y in corners]
    sized_page.set_content(slide_report(result.with_remarks(reasons)))
    boxes = sized_page.eval_on_selector_all(
        ".map .label", "all => all.map(each => each.getBoundingClientRect().toJSON())"
    )
    assert len(boxes) >= 8
    for one, other in itertools.combinations(boxes, 2):
        apart_x, apart_y = (
            one[at] + one[size] <= other[at] or other[at] + other[size] <= one[at]
            for at, size in (("x", "width"), ("y", "height"))
        )
        assert apart_x or apart_y
    assert sized_page.evaluate(TOO_WIDE) == []


def test_a_slide_leads_to_its_case_and_that_to_its_text_and_alike_names_differ(crowded, page):
    page.goto((crowded.out / "index.html").as_uri())
    names = page.locator("tbody td:first-child").all_inner_texts()
    assert [name.partition("/")[0] for name in names[:2]] == ["scans", "again"]
    for link in ("again/", "The whole case", "-lost.bmp", "The whole case", "This report as text"):
        page.get_by_role("link", name=link).click()
    assert "Highest grade: Gleason" in page.content()


def test_each_printed_page_has_the_headings_the_date_and_its_number(cohort, page):
    pdf = pytest.importorskip("pypdfium2")
    rows = cohort.rows * 30
    page.set_content(cohort_index(rows, [index_line(row) for row in rows]))
    second = pdf.PdfDocument(page.pdf())[1].get_textpage().get_text_range()
    assert all(words in second for words in ("Image", "Case", "Result", "Tissue", "Written on 20", "Page 2 of"))
    page.goto((cohort.out / rows[0].folder / "report.html").as_uri())
    assert "Patient p2 · upright.bmp" in pdf.PdfDocument(page.pdf())[1].get_textpage().get_text_range()
