"""Tables as people save them, and what a manifest can say."""

import openpyxl
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from gleason import GleasonError
from gleason.datasets import Entry, read_manifest, scored_groups, write_manifest
from gleason.scoring import Score
from gleason.tma.patient_map import read_tma_map

CLEAN = "image,label,score,patient,mpp\nscans/a.png,4,3+4,007,0.25\nscans/b.png,benign,benign,é,0.5\n"


def read_text(folder, text, **options):
    (folder / "m.csv").write_bytes(text.encode())
    return read_manifest(folder / "m.csv", **{"must_exist": False} | options)


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace("0.", "0,"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", ", "),
        CLEAN.replace("image,label", " Image ,LABEL").replace("/", "\\"),
        "Our cohort, 2026\n\n" + CLEAN.replace("\n", "\n,,,,\n\n"),
        CLEAN.replace(",4,3+4", ",Gleason 4,3 + 4 = 7").replace("benign,benign", "Negative,0+0"),
        CLEAN.replace(",4,", ",GP4,"),
        CLEAN.replace("patient", "Patient ID").replace("score", "Gleason score").replace("image", "Slide"),
        CLEAN.replace("patient", "PatientID").replace("mpp", "MPP (µm/px)"),
        CLEAN.replace("mpp", "mpp,case,mask").replace("0.25", "0.25,NA,NA").replace("0.5", "0.5,NULL,NaN"),
        CLEAN.replace("patient", "Patient\u00a0No.").replace("007", "\u200b007\u00a0").replace("é", "e\u0301"),
        CLEAN.replace("mpp", "mpp,note").replace("0.25", '0.25,"two lines,\nand a ""quote"""'),
        CLEAN.replace("\nscans/b", f"\n{CLEAN.split()[0]}\nscans/b"),
    ],
)
def test_a_manifest_as_people_save_it_reads_as_the_clean_one(tmp_path, text):
    clean = read_text(tmp_path, CLEAN)
    assert clean[0] == Entry(tmp_path / "scans/a.png", label=4, score=Score(3, 4), patient="007", case="007", mpp=0.25)
    assert read_text(tmp_path, text) == clean


def test_a_spreadsheet_reads_as_the_clean_manifest(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Notes"])
    sheet = book.create_sheet()
    for row in (["Cohort"], [], CLEAN.split()[0].split(","), ["scans/a.png", 4, "3+4", "007", 0.25]):
        sheet.append(row)
    book.save(tmp_path / "m.xlsx")
    assert read_manifest(tmp_path / "m.xlsx", must_exist=False) == read_text(tmp_path, CLEAN)[:1]


def test_a_case_that_goes_on_in_another_sheet_is_not_cut_short(tmp_path):
    def read(*rows):
        book = openpyxl.Workbook()
        for sheet, own in ((book.active, [["image", "patient"], ["a", "p1"]]), (book.create_sheet("More"), rows)):
            for row in own:
                sheet.append(row)
        book.save(tmp_path / "m.xlsx")
        return [entry.image.name for entry in read_manifest(tmp_path / "m.xlsx", must_exist=False)]

    for rows in ([["Batch 2"], ["Patient ID", "Slide"], ["p1", "b"]], [["b.svs", "p1"]], [["image"], ["b.SVS"]]):
        with pytest.raises(GleasonError, match="the sheet 'More' has rows that the sheet 'Sheet' lacks"):
            read(*rows)
    assert read(["scanner", "image"], ["Aperio", "a"], ["none"]) == read(["Slide"], ["Cut in May"]) == ["a"]
    assert read(["Column", "Meaning"], ["image", "the scan's file"], ["patient", "the study's id"]) == ["a"]
    with pytest.raises(GleasonError, match="the sheet 'More' has rows"):
        read(["image", "patient", "stain"], ["b", "p1", "H&E"])
    assert read(["image", "patient", "stain"], ["a", "p1", "H&E"]) == ["a"]


@pytest.mark.parametrize(
    ("columns", "used"),
    [("mask,mask_1,mask_2", ["a"]), ("mask,mask_2,mask_3", ["a", "b", "c"])],
    ids=["consensus", "rater"],
)
def test_a_plain_mask_column_is_the_consensus_only_beside_a_first_raters(tmp_path, columns, used):
    (entry,) = read_text(tmp_path, f"image,{columns}\nslide,a,b,c")
    assert [mask.name for mask in entry.masks] == used


def test_every_bad_row_is_reported_at_once_by_its_number(tmp_path):
    with pytest.raises(GleasonError, match=r"row 2: .*ambiguous.*\n  row 4: 'fine'.*\n  row 5: there is no file"):
        read_text(tmp_path, "image,score,mpp\na,7,\n\nb,,fine\nc,,\n", must_exist=True)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("file,mpp\na,1", "no header row with the column 'image'"),
        ("image,mpp\n", "no rows"),
        ("image,mpp\na,0,5", "more cells"),
        ("image,mpp,MPP\na,1,2", "more than one column"),
        ("image,Patient ID,Patient no\na,1,2", "patient_id and patient_no"),
        ("image,patient\na,1.23457E+11", "row 2: .* has rounded"),
        ('image,class_map\na,"0=benign, 1=cancer"', "not of the form"),
        ("image,patient\na,#N/A", "row 2: the patient is #N/A"),
        ('image,note\na,\nb,"5 mm\nc,\nd,', "row 3 opens a quote"),
        ('image,note\na,\nb,"5 mm', "row 3 opens a quote"),
        ('image;note\na;"5 mm\nb;\nc;"fine"\nd;', "row 2 opens a quote"),
        ('image,note\na,"5 mm\nb,\nc,core of 1"\nd,', "row 2 opens a quote"),
        ('"image,note\na,', "row 1 opens a quote"),
        ("image,part_score\na,3+4", "needs a part"),
        ("image,score,ISUP\na,3+4,3", r"row 2: the score '3\+4' and the grade_group '3' contradict"),
        ("image,primary,secondary,score\na,4,4,7", "contradict"),
        ("image,primary,secondary\na,4,", "ambiguous"),
        ("image,primary,secondary\na,2,3", "there is no primary '2'"),
        ("image,score\na,4", "not a score"),
        ("image,score\na,-", "not a score"),
        ("image,patient,case,case_score\na,P1,S-1,3+3\nb,P1,", "row 3 of m.csv may belong to the case S-1 of row 2"),
        ("image,patient,case\na,P1,1\nb,P2,1\nc,,1", "row 4 of m.csv: the case could be that of P1 or P2"),
        ("image,patient\na,007\nb,7", r"'007' \(row 2 of m.csv\) and '7' \(row 3 of m.csv\) may be one patient"),
        ("image,case,case_score\na,c,3+4\nb,c,4+3", r"case c has two values of case_score: 3\+4 and 4\+3"),
        ("image,case,part,part_score,score\na,c,A,benign,\nb,c,A,,3+3", "part A of case c is benign, but"),
    ],
)
def test_an_unclear_table_says_why(tmp_path, text, cause):
    with pytest.raises(GleasonError, match=cause):
        read_text(tmp_path, text)


def test_a_manifest_replaces_only_one_of_our_own_that_nobody_has_changed(tmp_path):
    for name in ("a.png", "b.png"):
        write_manifest(tmp_path / "m.csv", [Entry(tmp_path / name)])
    edited = (tmp_path / "m.csv").read_text() + "mine.png\n"
    for name in ("m.csv", "mine.csv"):
        (tmp_path / name).write_text(edited)
        with pytest.raises(GleasonError, match="would be replaced"):
            write_manifest(tmp_path / name, [Entry(tmp_path / "c.png")])
        assert (tmp_path / name).read_text() == edited
    with pytest.raises(GleasonError, match=r"end in \.csv"):
        write_manifest(tmp_path / "m.xlsx", [Entry(tmp_path / "c.png")])


def test_a_written_manifest_reads_back(tmp_path):
    masks = (None, tmp_path / "=m.png")
    entries = [
        Entry(tmp_path / "-a.png", masks, "zurich", (("Low", 3), ("6", 255)), 2, Score(4, 3), "@p", "c", mpp=0.23),
        Entry(
            tmp_path / "b.png", score=Score(3, 3), case="d", case_score=Score(4, 4), rater_scores=(None, Score(3, 3))
        ),
    ]
    write_manifest(tmp_path / "m.csv", entries)
    assert read_manifest(tmp_path / "m.csv", must_exist=False) == entries


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    st.sampled_from(",;\t"),
    st.lists(st.sampled_from(["Müller", "é", "Åse-7", "Peña", "Zürich 12", "Søren", "p1", "N°4"]), min_size=1),
)
def test_text_reads_the_same_in_each_encoding_that_excel_writes(tmp_path_factory, encoding, separator, patients):
    path = tmp_path_factory.getbasetemp() / "encoded.csv"
    rows = [("image", "patient"), *((f"{number}.svs", patient) for number, patient in enumerate(patients))]
    path.write_bytes("".join(separator.join(row) + "\r\n" for row in rows).encode(encoding))
    assert [entry.patient for entry in read_manifest(path, must_exist=False)] == patients


@given(st.text("éÉüøßçœŠµ°º€×½²ÃÂaB1", min_size=1, max_size=6))
@example("é€")
def test_valid_utf_8_is_never_taken_for_another_encoding(tmp_path_factory, patient):
    assert read_text(tmp_path_factory.getbasetemp(), f"image,patient\na,{patient}\n")[0].patient == patient


def workbook_with(folder, patient, number_format="General"):
    book = openpyxl.Workbook()
    book.active.append(["image", "patient", "note"])
    book.active.append(["a", patient, "=1+1"])
    book.active["B2"].number_format = number_format
    book.save(folder / "m.xlsx")
    return folder / "m.xlsx"


@pytest.mark.parametrize(
    ("number_format", "shown"), [("000_);\\(000\\)", "007"), ("[$-409]000", "007"), ('"P"General', "P7")]
)
def test_a_number_reads_as_its_format_shows_it(tmp_path, number_format, shown):
    assert read_manifest(workbook_with(tmp_path, 7, number_format), must_exist=False)[0].patient == shown


def test_a_workbook_that_cannot_be_used_says_why_in_our_words(tmp_path):
    with pytest.raises(GleasonError, match="row 2: the patient is a formula without a value"):
        read_manifest(workbook_with(tmp_path, "=A2"), must_exist=False)
    for name, cause in (("m.xlsx", "no workbook; save it again$"), ("m.xls", r"save it as \.xlsx")):
        (tmp_path / name).write_bytes(b"\xd0\xcf\x11\xe0")
        with pytest.raises(GleasonError, match=cause):
            read_manifest(tmp_path / name)


def test_a_grid_of_patients_takes_no_placeholder_for_an_id(tmp_path):
    (tmp_path / "map.csv").write_text("p1,NA\np2,p3")
    assert read_tma_map(tmp_path / "map.csv", 2, 2).patients == [["p1", ""], ["p2", "p3"]]
    (tmp_path / "map.csv").write_text("p1,#N/A\np2,p3")
    with pytest.raises(GleasonError, match="patient at A2 is #N/A"):
        read_tma_map(tmp_path / "map.csv", 2, 2)


def test_a_spreadsheet_reads_as_it_is_shown(tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["image", "patient"])
    book.active.append(["last-year.svs", "x"])
    book.active.sheet_state = "hidden"
    book.active = sheet = book.create_sheet()
    for row in (["Image"], ["image", "Patient ID", "case", "mpp"], ["a", 7, 2612, 0.2431], ["b"], ["c", "P\u00a01", 5]):
        sheet.append(row)
    for cell, number_format in {"B3": "00000", "C3": '"H-"00\\/000', "D3": "0.0"}.items():
        sheet[cell].number_format = number_format
    for cells in ("A1:D1", "B3:B4", "C3:C4"):
        sheet.merge_cells(cells)
    book.save(tmp_path / "m.xlsx")
    entries = read_manifest(tmp_path / "m.xlsx", must_exist=False)
    assert [(each.image.name, each.patient, each.case, each.mpp) for each in entries] == [
        ("a", "00007", "H-02/612", 0.2431),
        ("b", "00007", "H-02/612", None),
        ("c", "P 1", "5", None),
    ]


def test_a_file_is_found_by_its_name_as_typed_or_as_it_looks(tmp_path):
    for name in ("a\u00a01.png", "b 1.png"):
        (tmp_path / name).touch()
    entries = read_text(tmp_path, "image\na\u00a01.png\nb\u00a01.png\n", must_exist=True)
    assert [entry.image.name for entry in entries] == ["a\u00a01.png", "b 1.png"]


def test_a_score_on_one_row_belongs_to_its_whole_part_or_case(tmp_path):
    text = "image,patient,part,part_score,case_score\na,p,A,3+4,\nb,p,A,,4+3\nc,p,B,benign,\nd,q,A,,\n"
    entries = read_text(tmp_path, text)
    groups = [group for level in ("part", "case") for group in scored_groups(entries, level)]
    assert [(group.name, str(group.score), len(group.entries)) for group in groups] == [
        ("p A", "3+4", 2),
        ("p B", "benign", 1),
        ("p", "4+3", 3),
    ]
    assert not any(entry.score for entry in entries)


def test_without_a_score_the_raters_median_stands_for_it(tmp_path):
    text = "image,score,score_1,score_2,score_3\na,,5+5,benign,3+4\nb,,,4+3,3+3\nc,4+4,3+3,3+3,3+3\n"
    assert [str(entry.score) for entry in read_text(tmp_path, text)] == ["3+4", "4+3", "4+4"]


@pytest.mark.parametrize(("value", "number_format"), [(0.3, "0%"), (30, '0"%"'), (30, "General")])
def test_a_percentage_reads_as_its_cell_shows_it(tmp_path, value, number_format):
    book = openpyxl.Workbook()
    for row in (["image", "pattern_4_percent"], ["a", value]):
        book.active.append(row)
    book.active["B2"].number_format = number_format
    book.save(tmp_path / "m.xlsx")
    assert read_manifest(tmp_path / "m.xlsx", must_exist=False)[0].pattern_4_percent == 30
