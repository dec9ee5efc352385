"""Masks and annotations."""

import json
from contextlib import suppress

import numpy as np
import pytest
import tifffile
from helpers import paint, save
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from gleason import GleasonError, open_slide
from gleason.datasets import (
    ContradictedMaskError,
    Entry,
    majority_vote,
    read_manifest,
    read_mask,
    read_truth,
)
from gleason.datasets.outlines.annotations import read_annotations
from gleason.datasets.outlines.schemes import parse_class_map
from gleason.labels import CLASS_SETS
from gleason.models import load_bundle
from gleason.models.bundle import BUNDLED
from gleason.scoring import Score

CLEAN = "image,label,score,patient,mpp\nscans/a.png,4,3+4,007,0.25\nscans/b.png,benign,benign,é,0.5\n"
PATTERNS = CLASS_SETS["patterns"]


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    path = save(tmp_path_factory.mktemp("masks") / "s.png", paint(np.ones((25, 25), np.uint8)))
    with open_slide(path, 1) as opened:
        yield opened


def test_a_small_palette_mask_is_read_by_index_and_invents_no_class(slide, tmp_path):
    mask = Image.fromarray(np.tile(np.uint8([1, 3]), (10, 5)))
    mask.putpalette([0, 255, 0, 0, 0, 255, 255, 255, 0, 255, 0, 0])
    mask.save(tmp_path / "m.png")
    assert np.unique(read_mask(tmp_path / "m.png", Entry(slide.path, mask_scheme="zurich"), slide, 3)).tolist() == [
        3,
        5,
    ]


@pytest.mark.parametrize(
    ("mask", "cause"),
    [
        (np.full((10, 10), 9), "value 9"),
        (np.ones((10, 30)), "shape of its image"),
        (np.full((10, 10, 3), (0, 255, 0)), "in colour"),
    ],
)
def test_a_mask_that_cannot_be_right_is_refused(slide, tmp_path, mask, cause):
    with pytest.raises(GleasonError, match=cause):
        read_mask(save(tmp_path / "m.png", mask.astype(np.uint8)), Entry(slide.path), slide, 2)


@pytest.mark.parametrize(
    ("options", "cause"), [({"compression": "jpeg"}, "JPEG"), ({"data": np.full((16, 16), 0.9)}, "fractions")]
)
def test_a_mask_without_exact_class_numbers_is_refused(slide, tmp_path, options, cause):
    tifffile.imwrite(tmp_path / "m.tif", **{"data": np.full((16, 16), 3, np.uint8)} | options)
    with pytest.raises(GleasonError, match=cause):
        read_mask(tmp_path / "m.tif", Entry(slide.path), slide, 2)


def test_a_mask_of_one_bit_holds_0_and_1(slide, tmp_path):
    entry = Entry(slide.path, class_map=parse_class_map("0=benign | 1=cancer"))
    assert read_mask(save(tmp_path / "m.png", np.eye(2, dtype=bool)), entry, slide, 50).tolist() == [[2, 1], [1, 2]]


@pytest.mark.parametrize("padded", ["image", "mask"])
def test_padding_to_whole_tiles_does_not_stretch_a_mask(tmp_path, padded):
    mask = np.random.default_rng(0).integers(3, 6, (310, 320), np.uint8)
    for name in ("image", "mask"):
        tifffile.imwrite(tmp_path / name, np.pad(mask, ((0, 10 * (name == padded)), (0, 0))), tile=(64, 64))
    with open_slide(tmp_path / "image", 1) as opened:
        assert np.array_equal(read_mask(tmp_path / "mask", Entry(opened.path), opened, 1)[:310], mask)


def test_another_programs_xml_is_not_read_as_having_no_outlines(tmp_path):
    region = '<Region Type="Polygon"><Vertices><V X="1" Y="1"/></Vertices></Region>'
    (tmp_path / "a.xml").write_text(f"<Annotations><Annotation><Regions>{region}</Regions></Annotation></Annotations>")
    with pytest.raises(GleasonError, match="not valid"):
        read_annotations(tmp_path / "a.xml")


def test_grade_group_classes_take_the_images_score(slide, tmp_path):
    masks = (save(tmp_path / "m.png", np.tile(np.uint8([1, 3, 4, 4]), (4, 1))),)
    for score, value in ((None, 13), (Score(4, 5), 15)):
        truth = read_truth(Entry(slide.path, masks, score=score), slide, 25, CLASS_SETS["grade-groups"])
        assert truth[0].tolist() == [1, value, value, value]


@given(st.lists(st.sampled_from([1, 3, 4, 5, 255]), min_size=1, max_size=7))
def test_the_majority_wins_and_a_tie_goes_to_the_first_rater_in_it(votes):
    cast = [vote for vote in votes if vote != 255]
    assert majority_vote([np.uint8([vote]) for vote in votes])[0] == max(cast, key=cast.count, default=255)


def test_raters_who_drew_nothing_do_not_outvote_one_who_marked_cancer(slide, tmp_path):
    drawn = ([0, 0, 1, 0], [0, 0, 1, 0], [4, 0, 4, 6])
    masks = tuple(save(tmp_path / f"{n}.png", np.tile(np.uint8(row), (4, 1))) for n, row in enumerate(drawn))
    assert read_truth(Entry(slide.path, masks, "gleason2019"), slide, 25, PATTERNS)[0].tolist() == [4, 255, 1, 1]
    assert majority_vote([np.uint8([0, 0]), np.uint8([0, 255]), np.uint8([4, 255])]).tolist() == [4, 0]


def truth_of(slide, folder, values, **row):
    mask = save(folder / "m.png", np.tile(np.uint8(values), (4, 1)))
    return read_truth(Entry(slide.path, (mask,), **row), slide, 25, PATTERNS)[0].tolist()


@pytest.mark.parametrize(
    ("values", "row", "cause"),
    [
        ([0, 1, 1, 0], {"score": Score(4, 4)}, "shows no cancer"),
        ([0, 255, 255, 0], {"score": Score(4, 4)}, "shows no cancer"),
        ([0, 0, 0, 0], {"score": Score(3, 4), "mask_scheme": "panda-karolinska"}, "shows no cancer"),
        ([1, 2, 2, 1], {"score": Score(4, 5), "mask_scheme": "panda-radboud"}, "shows no cancer"),
        ([1, 1, 1, 1], {"label": 5}, "label says cancer"),
        ([1, 1, 1, 3], {"score": Score(0, 0)}, "mask shows cancer"),
        ([1, 1, 1, 2], {"part_score": Score(0, 0)}, "mask shows cancer"),
        ([0, 3, 3, 0], {"score": Score(5, 5)}, "another pattern"),
        ([0, 1, 1, 0], {}, "if that is cancer"),
        ([0, 1, 1, 0], {"class_map": (("255", 255),)}, "if that is cancer"),
    ],
)
def test_a_mask_that_contradicts_its_row_is_no_truth(slide, tmp_path, values, row, cause):
    with pytest.raises(ContradictedMaskError, match=cause):
        truth_of(slide, tmp_path, values, **row)


@pytest.mark.parametrize(
    ("values", "row"),
    [
        ([1, 1, 255, 255], {"score": Score(4, 4)}),  # the cancer may lie where nothing is outlined
        ([0, 1, 1, 0], {"score": Score(0, 0)}),
        ([1, 1, 1, 1], {}),
        ([1, 1, 1, 1], {"part_score": Score(4, 4)}),  # or on another slide
        ([1, 2, 2, 1], {"score": Score(4, 5)}),
        ([3, 3, 4, 5], {"score": Score(3, 5)}),
        ([4, 4, 4, 3], {"score": Score(3, 4)}),
    ],
)
def test_a_mask_that_can_be_true_beside_its_row_is_used(slide, tmp_path, values, row):
    assert truth_of(slide, tmp_path, values, **row) == values


def test_one_raters_mask_of_0_and_1_is_no_vote_for_benign(slide, tmp_path):
    rows = {"a.png": [0, 1, 1, 0], "b.png": [0, 1, 1, 0], "c.png": [1, 4, 4, 4]}
    masks = tuple(save(tmp_path / name, np.tile(np.uint8(values), (4, 1))) for name, values in rows.items())
    with pytest.raises(ContradictedMaskError, match="a rater's mask"):
        read_truth(Entry(slide.path, masks), slide, 25, PATTERNS)


OUTER, HOLE = [[10, 10], [60, 10], [60, 60], [10, 60]], [[20, 20], [30, 20], [30, 30], [20, 30]]
FEATURE = {
    "type": "Feature",
    "geometry": {"type": "Polygon", "coordinates": [OUTER, HOLE]},
    "properties": {"classification": {"name": "G4"}},
}
POINT = {"type": "Feature", "geometry": {"type": "Point", "coordinates": [1, 1]}, "properties": {}}
GEOJSON = json.dumps({"type": "FeatureCollection", "features": [FEATURE, POINT]})


def points(tag, ring):
    return "".join(f'<{tag} Order="{order}" X="{x},0" Y="{y}"/>' for order, (x, y) in enumerate(ring))


ASAP = f"""<ASAP_Annotations><Annotations>
<Annotation Type="Polygon" PartOfGroup="Ignore"><Coordinates>{points("Coordinate", HOLE)}</Coordinates></Annotation>
<Annotation Type="Polygon" PartOfGroup="G4"><Coordinates>{points("Coordinate", OUTER)}</Coordinates></Annotation>
<Annotation Type="Dot" PartOfGroup="None"/></Annotations></ASAP_Annotations>"""
IMAGESCOPE = f"""<Annotations><Annotation Name="G4"><Regions>
<Region NegativeROA="0"><Vertices>{points("Vertex", OUTER)}</Vertices></Region>
<Region NegativeROA="1"><Vertices>{points("Vertex", HOLE)}</Vertices></Region>
<Region Type="4"><Vertices>{points("Vertex", HOLE[:2])}</Vertices></Region></Regions></Annotation></Annotations>"""
ANNOTATIONS = {
    "a.geojson": GEOJSON,
    "old.json": json.dumps([FEATURE, POINT]),
    "asap.xml": ASAP,
    "scope.xml": IMAGESCOPE,
}


@pytest.mark.parametrize("name", ANNOTATIONS)
def test_annotations_are_drawn_with_their_holes_and_own_names_can_be_mapped(slide, tmp_path, name):
    path = tmp_path / name
    path.write_text(ANNOTATIONS[name])
    expected = np.full((100, 100), 255)
    expected[10:60, 10:60], expected[20:30, 20:30] = 4, 255
    assert np.array_equal(read_mask(path, Entry(slide.path), slide, 1), expected)
    assert len(read_annotations(path).marks) == 1

    path.write_text(ANNOTATIONS[name].replace("G4", "High grade"))
    with pytest.raises(GleasonError, match=r"'High grade' is not known.*class_map column"):
        read_mask(path, Entry(slide.path), slide, 1)
    mapped = read_mask(path, Entry(slide.path, class_map=parse_class_map("high-grade=5 | background=benign")), slide, 1)
    assert (mapped[15, 15], mapped[0, 0]) == (5, 1)


@pytest.mark.parametrize(
    ("layer", "regions", "expected"),
    [
        ("Tumor", ['Text="Gleason 4">', 'Text="Benign">'], (4, 1)),
        ("Layer 1", ['Text="Gleason 4">', 'Text="Benign">'], (4, 1)),
        ("Tumor", [">", '><Attributes><Attribute Name="1" Value="Benign"/></Attributes>'], (2, 1)),
        ("G5", ['Text="2">', 'Text="3">'], (5, 5)),  # numbered, not graded
        ("Tumor", ['Text="4">', 'Text="3">'], (4, 3)),
    ],
)
def test_an_imagescope_regions_own_class_wins_over_its_layers_name(slide, tmp_path, layer, regions, expected):
    drawn = "".join(
        f"<Region {start}<Vertices>{points('Vertex', ring)}</Vertices></Region>"
        for start, ring in zip(regions, (OUTER, HOLE), strict=True)
    )
    path = tmp_path / "a.xml"
    path.write_text(f'<Annotations><Annotation Name="{layer}"><Regions>{drawn}</Regions></Annotation></Annotations>')
    mask = read_mask(path, Entry(slide.path), slide, 1)
    assert (mask[15, 15], mask[25, 25]) == expected


@pytest.mark.parametrize(
    ("beside", "among"), [({}, {"objectType": "cell"}), ({}, {"object_type": "tile"}), ({"id": "PathCellObject"}, {})]
)
def test_qupath_detections_are_counted_and_passed_over(slide, tmp_path, caplog, beside, among):
    geometry = {"type": "Polygon", "coordinates": [[[40, 40], [50, 40], [50, 50], [40, 50]]]}
    cell = {"type": "Feature", "geometry": geometry, "properties": {"classification": "Negative", **among}, **beside}
    path = tmp_path / "a.geojson"
    path.write_text(json.dumps([FEATURE, cell, cell]))
    assert read_mask(path, Entry(slide.path), slide, 1)[45, 45] == 4
    assert "passed over 2 detections" in caplog.text
    path.write_text(json.dumps([cell]))
    with pytest.raises(GleasonError, match="only detections"):
        read_mask(path, Entry(slide.path), slide, 1)


def test_qupath_coordinates_start_at_the_scanned_area(tmp_path):
    (tmp_path / "a.json").write_text(GEOJSON)
    assert read_annotations(tmp_path / "a.json", (100, 7)).outlines[0].rings[0][0].tolist() == [110, 17]


def test_every_real_annotation_file_is_understood(shared):
    read = {path.stem: read_annotations(path) for path in (shared / "formats/annotations").iterdir()}
    counts = {name: (len(each.outlines), len(each.marks)) for name, each in read.items()}
    for name in ("asap-dot", "asap-pointset", "qupath-line", "qupath-multipoint", "qupath-point", "qupath-polyline"):
        assert counts.pop(name) == (0, 1)
    assert all(outlines for outlines, _ in counts.values())
    assert [each.name for each in read["qupath05"].outlines] == ["UT", "I", "I"]
    assert [each.name for each in read["CMU-1_segmentation"].outlines] == ["malignant"] * 2 + ["benign"] * 2


@pytest.mark.parametrize("name", [*ANNOTATIONS, "m.csv", "card.json"])
@given(data=st.data())
def test_mutated_files_raise_only_our_own_errors(slide, name, data):
    text = (ANNOTATIONS | {"m.csv": CLEAN, "card.json": (BUNDLED / "card.json").read_text()})[name]
    scraps = st.sampled_from(["", "null", "[]", "{}", "-1", "1e999", "NaN", '"', ",", "\n", "\0", "<", "9" * 30, "²"])
    for _ in range(data.draw(st.integers(1, 3))):
        start = data.draw(st.integers(0, min(len(text), 1200)))
        text = text[:start] + data.draw(scraps) + text[start + data.draw(st.integers(0, 4)) :]
    path = slide.path.with_name(name)
    path.write_text(text, encoding="utf-8")
    readers = {"m.csv": read_manifest, "card.json": lambda card: load_bundle(card.parent)}
    with suppress(GleasonError):
        assert readers.get(name, lambda mask: read_mask(mask, Entry(slide.path), slide, 1))(path) is not None
