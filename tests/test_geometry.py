import numpy as np
import shapely
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gleason.geometry import Box, Raster, fill_rings
from gleason.inference.blocks import plan_blocks
from gleason.results.outlines import outline

boxes = st.builds(Box, st.integers(-30, 30), st.integers(-30, 30), st.integers(1, 40), st.integers(1, 40))
masks = st.builds(
    lambda seed, share: np.random.default_rng(seed).random((23, 31)) < share, st.integers(0, 999), st.floats(0.01, 0.9)
).filter(np.any)


def cells(box):
    return {(x, y) for x in range(box.x, box.right) for y in range(box.y, box.bottom)}


@given(boxes, boxes)
def test_an_intersection_holds_the_shared_cells(one, other):
    assert cells(one & other) == cells(one) & cells(other)


@given(boxes, st.integers(1, 20))
def test_pieces_tile_their_box(box, side):
    pieces = list(box.split(side))
    assert set().union(*map(cells, pieces)) == cells(box)
    assert sum(piece.area for piece in pieces) == box.area


@given(arrays(np.uint8, (9, 9), elements=st.sampled_from([3, 5])), st.floats(0.3, 3))
def test_resampling_classes_invents_none(values, mpp):
    resampled = Raster(values, Box(0, 0, 9, 9), 1).resampled(Box(0, 0, 7, 7), mpp, nearest=True)
    assert set(resampled.values.ravel()) <= {3, 5}


@given(masks, st.integers(1, 9), st.integers(0, 3))
def test_blocks_cover_each_tissue_cell_once_and_stay_bounded(mask, largest, margin):
    blocks = plan_blocks(Raster(mask, Box(5, 7, 31, 23), 8), 8, largest, margin)
    covered = np.zeros((30, 36), int)
    for block in blocks:
        covered[block.within()] += 1
        assert block.area <= largest**2
    assert covered.max() == 1
    assert covered[7:, 5:][mask].all()


@given(masks)
def test_an_outline_is_valid_and_draws_back_to_its_mask(mask):
    box = Box(4, 9, 31, 23)
    shape = outline(mask, box)
    assert shape.is_valid
    assert shape.area == mask.sum()
    drawn = np.zeros_like(mask)
    for polygon in shapely.get_parts(shape):
        window, inside = fill_rings([shapely.get_coordinates(ring) for ring in shapely.get_rings(polygon)], box)
        drawn[window.within(box)] |= inside
    assert np.array_equal(drawn, mask)
