"""Every cancer that a file outlines ends up on tissue, or the file is refused."""

import json

import numpy as np
import pytest
from helpers import PAINTED_MPP, paint, save
from hypothesis import given
from hypothesis import strategies as st

from gleason import GleasonError, open_slide
from gleason.datasets import ContradictedMaskError, Entry, read_mask, read_truth
from gleason.datasets.outlines.masks import read_correction
from gleason.datasets.outlines.schemes import parse_class_map
from gleason.geometry import MAP_MPP
from gleason.labels import CLASS_SETS
from gleason.scoring import BENIGN_SCORE, GradeGroupAlone, Score

TISSUE = np.pad(np.ones((40, 80), np.uint8), ((5, 55), (10, 10)))
"""In the upper half of 100 x 100 cells."""


@pytest.fixture(scope="module")
def slide(tmp_path_factory):
    with open_slide(save(tmp_path_factory.mktemp("outlines") / "s.png", paint(TISSUE)), PAINTED_MPP) as opened:
        yield opened


def box(x, y, width=15, height=15):
    """In pixels, from cells."""
    corners = [(x, y), (x + width, y), (x + width, y + height), (x, y + height), (x, y)]
    return (np.array(corners) * MAP_MPP / PAINTED_MPP).tolist()


def feature(name, points, kind="Polygon"):
    coordinates = [points] if kind in ("Polygon", "MultiLineString") else points
    geometry = {"type": kind, "coordinates": coordinates}
    return {"type": "Feature", "geometry": geometry, "properties": {"classification": {"name": name}}}


def drawn(slide, content, class_map="", name="a.geojson"):
    path = slide.path.with_name(name)
    path.write_text(content if isinstance(content, str) else json.dumps(content))
    return read_mask(path, Entry(slide.path, class_map=parse_class_map(class_map)), slide, MAP_MPP)


SHAPES = st.tuples(
    st.sampled_from(["G3", "G4", "G5", "Benign", "Ignore*", "Region*"]),
    st.tuples(*[st.sampled_from([-30, 15, 25, 70])] * 2, *[st.sampled_from([10, 20, 60])] * 2),
    st.sampled_from(["Polygon", "Polygon", "LineString", "MultiLineString", "MultiPoint"]),
    st.sampled_from([5, 5, 4]),
)


@given(st.lists(SHAPES, min_size=1, max_size=4))
def test_each_shape_that_names_a_cancer_is_in_the_mask_or_the_file_is_refused(slide, shapes):
    try:
        mask = drawn(slide, [feature(name, box(*place)[:corners], kind) for name, place, kind, corners in shapes])
    except GleasonError:
        return
    for name, (x, y, width, height), _, _ in shapes:
        window = np.s_[max(0, y) : max(0, y + height + 1), max(0, x) : max(0, x + width + 1)]
        assert not name.startswith("G") or (mask[window] == int(name[1])).any()
        assert not name.startswith("G") or (mask * TISSUE == int(name[1])).any()


@pytest.mark.parametrize(
    "points", [box(20, 10), [*box(20, 10)[:4], box(20, 12)[0]], box(20, 10) * 2], ids=["closed", "nearly", "twice"]
)
def test_a_line_that_comes_back_to_its_start_is_an_outline(slide, points):
    expected = drawn(slide, [feature("G4", box(20, 10))])
    assert (expected == 4).sum() == 225
    assert np.array_equal(drawn(slide, [feature("G4", points, "LineString")]), expected)


def test_a_region_box_says_nothing_of_its_tissue_unless_it_is_mapped(slide):
    cancer, region = feature("G4", box(20, 10, 30, 30)), feature("Region*", box(25, 15))
    assert np.array_equal(drawn(slide, [cancer, region]), drawn(slide, [cancer]))
    assert drawn(slide, [cancer, region], "Region*=ignore")[20, 30] == 255


def test_a_mark_counts_only_within_an_outline_of_its_class(slide):
    outlined, dot = feature("G3", box(20, 10)), box(25, 15)[0]
    for name in ("G3", "Tumor", "Benign", "look here"):
        assert drawn(slide, [outlined, feature(name, dot, "Point")])[15, 25] == 3
    with pytest.raises(ContradictedMaskError, match=r"'G5' at \(200, 120\) µm is a point or an open line"):
        drawn(slide, [outlined, feature("G5", dot, "Point")])


def test_a_thin_slanting_cancer_is_not_lost_under_a_wide_benign_outline(slide):
    strip = [box(*corner)[0] for corner in ((10, 5), (14, 5), (90, 45), (86, 45))]
    assert drawn(slide, [feature("G4", strip), feature("Benign", box(12, 6, 76, 38))])[25, 50] == 4


def test_cancer_on_glass_is_no_truth_though_a_sliver_may_lie_there(slide):
    on_tissue = feature("G4", box(20, 10))
    assert drawn(slide, [on_tissue, feature("G4", box(20, 80, 2, 2))])[15, 25] == 4
    for features in ([feature("G4", box(20, 70))], [on_tissue, feature("G4", box(20, 70))]):
        with pytest.raises(ContradictedMaskError, match="off the tissue"):
            drawn(slide, features, "background=benign")
    with pytest.raises(ContradictedMaskError, match="off the tissue"):
        read_mask(save(slide.path.with_name("m.png"), 4 * TISSUE[::-1]), Entry(slide.path), slide, MAP_MPP)


@pytest.mark.parametrize("mask", [TISSUE, TISSUE > 0, 255 * TISSUE], ids=["0/1", "one bit", "0/255"])
def test_a_mask_of_one_class_is_no_review_until_its_row_says_which(slide, mask):
    masks = (save(slide.path.with_name("m.png"), mask),)
    for score in (None, Score(4, 4)):
        with pytest.raises(GleasonError, match="class_map"):
            read_correction(Entry(slide.path, masks, score=score), slide)
    class_map = parse_class_map(f"0=benign | {int(mask.max())}=cancer")
    assert read_correction(Entry(slide.path, masks, class_map=class_map), slide).values[20, 20] == 2
    assert read_correction(Entry(slide.path, masks, score=BENIGN_SCORE), slide).values[20, 20] == mask.max()


def test_a_mask_of_one_class_is_no_review_though_part_of_it_is_to_be_ignored(slide):
    mask = TISSUE.copy()
    mask[:8] = 255
    with pytest.raises(GleasonError, match="1=cancer"):
        read_correction(Entry(slide.path, (save(slide.path.with_name("m.png"), mask),)), slide)


@pytest.mark.parametrize("name", ["Gleason 4+4", "4 + 5", "Cribriform", "G4 fused", "Carcinoma"])
def test_a_mark_that_names_a_cancer_in_a_labs_own_words_is_not_passed_over(slide, name):
    outline, line = feature("G3", box(20, 10)), box(60, 10)[:4]
    with pytest.raises(ContradictedMaskError, match="open line"):
        drawn(slide, [outline, feature(name, line, "LineString")])
    assert drawn(slide, [outline, feature(name, line, "LineString")], f"{name}=ignore")[15, 25] == 3
    assert drawn(slide, [outline, feature("look here", line, "LineString")])[15, 25] == 3


def test_a_grade_group_alone_does_not_rule_out_a_masks_patterns(slide):
    entry = Entry(slide.path, (save(slide.path.with_name("m.png"), 3 * TISSUE),), score=GradeGroupAlone(4, 4))
    assert read_truth(entry, slide, MAP_MPP, CLASS_SETS["grade-groups"])[20, 20] == 14


def test_layers_without_names_are_mapped_by_number_or_colour(slide):
    layers = "".join(
        f'<Annotation Id="{number}" Name="" LineColor="{colour}"><Regions><Region Type="0" Text=""><Vertices>'
        + "".join(f'<Vertex X="{x}" Y="{y}"/>' for x, y in ring)
        + "</Vertices></Region></Regions></Annotation>"
        for number, colour, ring in ((1, 255, box(20, 10)), (3, 65280, box(50, 10)))
    )
    xml = f"<Annotations>{layers}</Annotations>"
    with pytest.raises(GleasonError, match="'Layer 1' #ff0000, 'Layer 3' #00ff00 is not known"):
        drawn(slide, xml, name="a.xml")
    for class_map in ("Layer 1=4 | Layer 3=benign", "#FF0000=4 | #00ff00=benign", "unclassified=4 | Layer 3=benign"):
        assert drawn(slide, xml, class_map, "a.xml")[15, [25, 55]].tolist() == [4, 1]


def test_ndpa_counts_nanometres_from_the_centre_of_the_glass(slide, monkeypatch):
    def place(x, y):  # of a cell, on a scan whose centre lies 5 mm right of the glass's, and 2 mm above it
        return f"<x>{(x - 50) * 8000 + 5_000_000}</x><y>{(y - 50) * 8000 - 2_000_000}</y>"

    points = "".join(f"<point>{place(*corner)}</point>" for corner in ((20, 10), (35, 10), (35, 25), (20, 25)))
    shapes = {
        "Gleason 4": f'type="freehand"><closed>1</closed><pointlist>{points}</pointlist>',
        "": f'type="circle" color="#0000ff">{place(60, 25)}<radius>80000</radius>',
        "Q1": f'type="pin">{place(5, 5)}',
        "2 mm": 'type="linearmeasure"><x1>0</x1><y1>0</y1><x2>9</x2><y2>9</y2>',
    }
    views = (
        f"<ndpviewstate><title>{title}</title><x>0</x><y>0</y><annotation {shape}</annotation></ndpviewstate>"
        for title, shape in shapes.items()
    )
    xml = f"<annotations>{''.join(views)}</annotations>"
    with pytest.raises(GleasonError, match=r"NDP\.view.*QuPath GeoJSON"):
        drawn(slide, xml, name="s.ndpi.ndpa")
    monkeypatch.setattr(slide.source, "centre_nm", (5e6, -2e6))
    monkeypatch.setattr(slide.source, "scale", slide.scale)
    mask = drawn(slide, xml, "#0000ff=3", "s.ndpi.ndpa")
    assert np.array_equal(mask == 4, drawn(slide, [feature("G4", box(20, 10))]) == 4)
    assert (mask[25, 60], (mask == 3).sum()) == (3, pytest.approx(314, abs=6))


def test_qupath_outlines_are_not_placed_on_a_czi_of_several_scenes(tmp_path):
    czi = pytest.importorskip("pylibCZIrw.czi")
    with czi.create_czi(str(tmp_path / "s.czi")) as writer:
        for scene in range(2):
            writer.write(np.ascontiguousarray(paint(TISSUE)[..., ::-1]), location=(500 * scene, 0), scene=scene)
        writer.write_metadata(scale_x=2e-6, scale_y=2e-6)
    with open_slide(tmp_path / "s.czi") as scenes, pytest.raises(GleasonError, match="2 scenes"):
        drawn(scenes, [feature("G4", box(20, 10))])
