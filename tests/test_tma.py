import cv2
import numpy as np
import pytest
from helpers import ORACLE, PAINTED_MPP, grade_painted, paint, rows_of, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import gleason
from gleason.datasets import Entry
from gleason.geometry import components
from gleason.grading import grade_entry
from gleason.pictures import from_jpeg
from gleason.results import Settings
from gleason.tma.patient_map import read_tma_map

RADIUS = 30


def draw_array(seed, degrees, pitch, rows=5, columns=6, aisles=False):
    """Returns the mask, and the value at each position: 0 where its core is missing."""
    random = np.random.default_rng(seed)
    mask, values = np.zeros((860, 860), np.uint8), {}
    turn = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    for row, column in np.ndindex(rows, columns):
        is_missing = row != column % rows and random.random() < 0.2
        value = values[f"{'ABCDE'[row]}{column + 1}"] = 0 if is_missing else int(random.choice([1, 3, 4, 5]))
        place = np.array([column - 3 + aisles * (column > 2), row - 2 + aisles * 0.7 * (row > 1)]) * pitch
        x, y = (turn @ place + 430 + random.uniform(-1, 1, 2) * (pitch - 2 * RADIUS) / 4).round().astype(int).tolist()
        if value:
            cv2.circle(mask, (x, y), RADIUS, value, -1)
            if (damage := random.random()) < 0.15:
                cv2.line(mask, (x - 8, y - RADIUS + 3), (x + 8, y + RADIUS - 3), 0, 6)
            elif damage < 0.25:
                cv2.ellipse(mask, (x, y), (RADIUS, RADIUS), random.uniform(0, 360), 0, 150, 0, -1)
    return mask, values


@pytest.mark.parametrize(
    ("seed", "degrees", "pitch", "aisles"),
    [
        (1, 9, 85, True),
        (3, 4, 59, False),
        (4, -6, 60, True),
        pytest.param(0, 0, 85, False, marks=pytest.mark.slow),
        pytest.param(2, -10, 90, True, marks=pytest.mark.slow),
        pytest.param(5, 2, 70, False, marks=pytest.mark.slow),
    ],
)
def test_names_are_exact_on_drawn_grids(tmp_path, seed, degrees, pitch, aisles):
    mask, values = draw_array(seed, degrees, pitch, aisles=aisles)
    results = grade_painted(tmp_path, mask, specimen="tma")
    scores = {0: None, 1: "benign", 3: "3+3", 4: "4+4", 5: "5+5"}
    assert {result.core: result.score for result in results} == {name: scores[value] for name, value in values.items()}
    assert all(result.length_mm is None for result in results)


def draw_small_array(*extra):
    """Two rows of three benign cores, and cancer in discs at each extra x, y and radius."""
    mask = np.zeros((260, 560), np.uint8)
    for row, column in np.ndindex(2, 3):
        cv2.circle(mask, (260 + 100 * column, 70 + 100 * row), RADIUS, 1, -1)
    for x, y, radius in extra:
        cv2.circle(mask, (x, y), radius, 4, -1)
    return mask


def grade_with_map(folder, mask, text):
    (folder / "map.csv").write_text(text)
    entry = Entry(save(folder / "array.bmp", paint(mask)), mpp=PAINTED_MPP, tma_map=folder / "map.csv")
    return grade_entry(entry, ORACLE, Settings(specimen="tma"))


@pytest.mark.parametrize(("text", "is_named"), [("a,b,c\nd,e,f", False), ("marker,a,b,c\n-,d,e,f", True)])
def test_a_marker_is_reported_and_is_no_patient(tmp_path, text, is_named):
    graded = grade_with_map(tmp_path, draw_small_array((60, 70, RADIUS)), text)
    cores = [result for result in graded.results if result.status != "no_tissue"]
    assert [(core.patient, core.score, core.needs_review) for core in cores] == [(p, "benign", False) for p in "abcdef"]
    assert "marker" in graded.array.warning
    assert all(("0.18 mm² of tissue lies at no position" in core.message) != is_named for core in cores)


def test_empty_rows_and_columns_may_lie_beyond_the_scan(tmp_path):
    results = grade_with_map(tmp_path, draw_small_array(), "-,-,-,-,-\n" * 2 + "a,b,c,-,-\nd,e,f,-,-").results
    assert [result.core for result in results if result.status != "no_tissue"] == ["C1", "C2", "C3", "D1", "D2", "D3"]
    assert len(results) == 20


def test_a_loose_piece_is_unexamined_tissue_of_the_core_beside_it(tmp_path):
    results = grade_with_map(tmp_path, draw_small_array((520, 70, 12)), "a,b,c\nd,e,f").results
    assert [result.core for result in results if result.needs_review] == ["A3"]
    assert results[2].unexamined_mm2 == {"stray": pytest.approx(0.028, rel=0.15)}


def test_a_missing_core_asks_for_review_if_it_may_have_floated_off(tmp_path):
    mask = draw_small_array((70, 120, RADIUS))
    mask[130:210, 320:400] = 0
    results = grade_with_map(tmp_path, mask, "a,b,c\nd,e,f").results
    assert [result.patient for result in results if result.needs_review] == ["e"]
    assert results[4].review_reasons[0].places[0][:2] == pytest.approx((4 * 40, 4 * 90), abs=8)


def test_a_slide_that_fails_has_a_picture_of_its_cores(tmp_path):
    graded = grade_with_map(tmp_path, draw_small_array(), "a,b\nc,d")
    assert [(result.status, result.patient) for result in graded.results] == [("failed", "")]
    assert "does not fit" in graded.results[0].message
    red, _, blue = from_jpeg(graded.array.jpeg).astype(int).transpose(2, 0, 1)
    _, ring_sizes = components(cv2.dilate((red - blue > 40).view(np.uint8), np.ones((5, 5))))
    assert len(ring_sizes[1:]) == 6


def test_a_diagram_of_an_array_is_named_but_not_graded(tmp_path):
    mask, values = draw_array(0, 3, 85)
    diagram = (
        np.where(mask[..., None] > 0, np.uint8([200, 120, 190]), np.uint8(245)).repeat(4, axis=0).repeat(4, axis=1)
    )
    results = gleason.grade_cohort(save(tmp_path / "s.bmp", diagram), tmp_path / "out", 2, specimen="tma").values()
    assert {each.core: each.status for each in results} == {
        name: "not_gradable" if value else "no_tissue" for name, value in values.items()
    }


@pytest.mark.slow
@pytest.mark.ci
@pytest.mark.parametrize("degrees", [10, 0, -10])
def test_the_real_array_has_94_cores(shared, tmp_path, degrees):
    image = Image.open(shared / "formats/overviews/tma_spots.jpeg").crop((0, 1100, 1331, 2700))
    image.rotate(degrees, Image.Resampling.BILINEAR, expand=True, fillcolor="white").save(tmp_path / "array.bmp")
    results = gleason.grade_cohort(tmp_path / "array.bmp", tmp_path / "out", 14, specimen="tma").values()
    assert sum(result.status == "not_gradable" for result in results) == 94
    empty = {result.core for result in results if result.status == "no_tissue"}
    assert empty == {"B9", "H7", "I6", "I7", "I8", "I9", *(f"{row}1" for row in "EFGHIJKL")}


@pytest.mark.slow
def test_an_array_of_real_tissue_is_graded_core_by_core_and_by_patient(cli, shared, tmp_path):
    cores, pixels = (
        sorted((shared / "data/zurich/cores").iterdir()),
        np.full((1800, 2700, 3), (230, 225, 233), np.uint8),
    )
    layout = {"A1": 0, "A2": 1, "A3": 0, "B1": 1, "B3": 1}
    for name, which in layout.items():
        top, left = 100 + 896 * "AB".index(name[0]), 100 + 896 * (int(name[1]) - 1)
        pixels[top : top + 713, left : left + 713] = Image.open(cores[which]).resize((713, 713), Image.Resampling.BOX)
    (tmp_path / "map.csv").write_text("p1,p1,p2\np2,-,p3\n")
    command = (
        "grade",
        save(tmp_path / "array.png", pixels),
        "--mpp",
        1,
        "--specimen",
        "tma",
        "--map",
        tmp_path / "map.csv",
    )
    assert cli(*command, "-o", tmp_path / "out").status == 0
    rows = {row["core"]: row for row in rows_of(tmp_path / "out/summary.csv")}
    assert rows.pop("B2")["status"] == "no_tissue"
    cut_out = [save(tmp_path / f"{n}.png", pixels[:896, 896 * n : 896 * (n + 1)]) for n in (0, 1)]
    alone = [gleason.grade(core, mpp=1, specimen="tma-core") for core in cut_out]
    for name, row in rows.items():
        assert float(row["tissue_mm2"]) == pytest.approx(alone[layout[name]].tissue_mm2, rel=0.05)
        assert row["score"] == alone[layout[name]].score
    assert [(row["patient"], row["cores"]) for row in rows_of(tmp_path / "out/cases.csv")] == [
        ("p1", "2"),
        ("p2", "2"),
        ("p3", "1"),
    ]
    assert "B3" in (tmp_path / "out" / rows["A1"]["folder"]).with_name("report.html").read_text()

    (tmp_path / "map.csv").write_text("p1,p1\np2,p3\n")
    finished = cli(*command, "-o", tmp_path / "out")
    assert finished.status == 1
    assert "does not fit" in finished.text


@pytest.mark.parametrize(
    "text",
    [
        "a,b,c\nd,-,f",
        "\ufeffa;b;c\r\n\r\nd;;f\r\n",
        "a\tb\t\tc\nd\t\t\tf",
        "Block 7,,,\n,1,2,3\nA,a,b,c\nB,d,,f",
        "Block 7\nPatient;Position\na;A1\nb;a2\nc;A-3\nd;B01\nf;B3",
    ],
)
def test_a_map_as_people_save_it(tmp_path, text):
    (tmp_path / "map.csv").write_text(text, encoding="utf-8")
    assert read_tma_map(tmp_path / "map.csv", 2, 3).patients == [["a", "b", "c"], ["d", "", "f"]]


@pytest.mark.parametrize(
    ("text", "patients"),
    [
        ("1,2,3\n4,5,6", [["1", "2", "3"], ["4", "5", "6"]]),
        ("1,2,3\n701,702,703", [["701", "702", "703"]]),
        (",1,2\nA,3,4\nB,,\nC,marker,5", [["3", "4"], ["", ""], ["", "5"]]),
        ("p,,\nb,c,d", [["p", "", ""], ["b", "c", "d"]]),
        ("1,3,5\n2,4,6", [["1", "3", "5"], ["2", "4", "6"]]),
        ("1,1,3\n2,2,3", [["1", "1", "3"], ["2", "2", "3"]]),
        ("b,c,d\nP 1,,", [["b", "c", "d"], ["P 1", "", ""]]),
        ("b,[Not Available],?\nc,n.a.,d", [["b", "", ""], ["c", "", "d"]]),
    ],
)
def test_headings_are_told_from_patients(tmp_path, text, patients):
    (tmp_path / "map.csv").write_text(text)
    assert read_tma_map(tmp_path / "map.csv", 2, 3).patients == patients


LABELS = st.sampled_from(
    [None, "ABC", "abc", "123", ("01", "02", "03"), ("1.0", "2.0", "3.0"), ("Row 1", "Row 2", "Row 3")]
)


@given(
    LABELS,
    LABELS,
    st.sampled_from(["", "Sector 1", "row/column"]),
    st.sampled_from(["", "Block 7\n"]),
    st.sampled_from(["", "\nCut on 3 May", "\n\n,Cores: 1 mm"]),
    st.sampled_from(["10{}", "p{}"]),
)
def test_no_heading_title_or_footer_is_a_patient(tmp_path_factory, top, left, corner, title, footer, form):
    patients = [[form.format(3 * row + column) for column in range(3)] for row in range(3)]
    rows = [top, *patients] if top else patients
    if left:
        rows = [[label, *row] for label, row in zip([corner, *left] if top else left, rows, strict=True)]
    path = tmp_path_factory.getbasetemp() / "headed.csv"
    path.write_text(title + "\n".join(map(",".join, rows)) + footer)
    assert read_tma_map(path, 3, 3).patients == patients


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("-,marker", "names no patient"),
        ("", "names no patient"),
        ("position,patient\nC0,a", "numbered from 1"),
        ("position,patient\nA1,a\nA1,b", "twice"),
        ("p01,P1", r"'p01' \(A1\) and 'P1' \(A2\) may be one patient"),
        (",1,2\nA,p,q\nC,r,s", "headings stop counting at 'C'"),
        ("Sector 1,1,2,4\n1,p,q,r", "headings stop counting at '4'"),
    ],
)
def test_a_map_that_makes_no_sense_is_an_error(tmp_path, text, cause):
    (tmp_path / "map.csv").write_text(text)
    with pytest.raises(gleason.GleasonError, match=cause):
        read_tma_map(tmp_path / "map.csv", 2, 3)
