"""Fitting maps to drawn arrays, of which only the centres are given."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

import gleason
from gleason.tma.layout import lay_out
from gleason.tma.spots import Spots

PITCH, RADIUS = 100, 33


@dataclass(frozen=True)
class Design:
    """An array, in pitches. Markers lie at an x and y from A1."""

    rows: int = 6
    columns: int = 8
    degrees: float = 0
    stagger: float = 0
    bow: float = 0
    fan: float = 0
    """How much wider the last row is than the first, as a share."""
    aisle: float = 0
    jitter: float = 0
    missing: frozenset = frozenset()
    markers: tuple = ()

    def name(self, row, column):
        return f"{chr(65 + row)}{column + 1}"

    def draw(self, seed=0):
        """Returns the spots, and the name of each."""
        names, points = [], []
        for row, column in np.ndindex(self.rows, self.columns):
            if (row, column) not in self.missing:
                names.append(self.name(row, column))
                x = column + self.stagger * (row % 2) + self.aisle * (column >= self.columns // 2)
                points.append((x, row + self.aisle * (row >= self.rows // 2)))
        names += ["marker"] * len(self.markers)
        points = np.array([*points, *self.markers], float)
        half_width = max(self.columns - 1 + self.aisle, 1) / 2
        points[:, 1] += self.bow * (points[:, 0] / half_width - 1).clip(-1, 1) ** 2
        points[:, 0] += self.fan * (points[:, 0] - half_width) * points[:, 1] / self.rows
        random = np.random.default_rng(seed)
        points += random.uniform(-self.jitter, self.jitter, points.shape)
        turned = (points @ [1, 1j]) * np.exp(1j * np.radians(self.degrees)) * PITCH
        fullness = np.where(random.random(len(points)) < self.jitter, 0.6, 1)
        return Spots(np.column_stack([turned.real, turned.imag]), fullness, RADIUS), names

    def write_map(self, folder, unused=()):
        """Each patient is called by the name of their position."""
        cells = ["-" if place in unused else self.name(*place) for place in np.ndindex(self.rows, self.columns)]
        return write_map(folder, "\n".join(map(",".join, np.reshape(cells, (self.rows, self.columns)))))


def write_map(folder, text):
    (folder / "map.csv").write_text(text)
    return folder / "map.csv"


def read_out(design, map_path=None, seed=0):
    """For each position that holds a core: the position, and the true name of that core."""
    spots, names = design.draw(seed)
    found = []
    for position in lay_out(spots, map_path).positions:
        distances = np.linalg.norm(spots.centres - (position.x, position.y), axis=1)
        if distances.min() < RADIUS:
            found.append((position, names[distances.argmin()]))
    return found


def random_design(random, is_ordinary):
    rows, columns = int(random.integers(4, 10)), int(random.integers(6, 13))
    aisle, stagger = random.choice([0, 0, 0.7, 1]), random.choice([0, 0, 0, 0.5, -0.5])
    missing = {place for place in np.ndindex(rows, columns) if random.random() < (0.08 if is_ordinary else 0.2)}
    if not is_ordinary:
        lost_row, lost_column = random.choice([0, 2, rows - 1, -1, -1]), random.choice([0, 3, columns - 1, -1, -1])
        missing |= {place for place in np.ndindex(rows, columns) if lost_row == place[0] or lost_column == place[1]}
    markers = []
    for side in random.permutation(4)[: random.integers(3)]:
        length, depth = (rows, columns) if side < 2 else (columns, rows)
        gap, start = random.choice([1, 1.5, 2, 3]), random.choice([-1, 0, 0, 0.5])
        gap = max(gap, 1 + abs(stagger))  # or a marker would overlap a core in the block
        across = -gap if side % 2 else depth - 1 + aisle + gap
        for along in start + np.arange(random.integers(1, min(4, (length + 1) // 2))):
            marker = (across, along) if side < 2 else (along, across)
            if all(np.hypot(*np.subtract(marker, other)) > 0.9 for other in markers):
                markers.append(marker)
    return Design(
        rows,
        columns,
        degrees=random.uniform(-10, 10),
        stagger=stagger,
        bow=random.choice([0, 1]) * random.uniform(-0.1, 0.1) * columns,
        aisle=aisle,
        jitter=random.uniform(0, 0.08 if is_ordinary else 0.15),
        missing=frozenset(missing),
        markers=tuple(markers),
    )


@pytest.mark.parametrize(
    ("is_ordinary", "count", "least_complete"),
    [
        (True, 15, 12),
        (False, 15, 3),
        pytest.param(True, 300, 250, marks=pytest.mark.slow),
        pytest.param(False, 300, 85, marks=pytest.mark.slow),
    ],
)
def test_every_patient_is_right_or_the_slide_fails(tmp_path, is_ordinary, count, least_complete):
    complete = 0
    for seed in (*range(count), 2159):  # in the last, a bend across a lost row lines up the wrong cores
        design = random_design(np.random.default_rng(seed), is_ordinary)
        try:
            found = read_out(design, design.write_map(tmp_path, design.missing if seed % 2 else ()), seed)
        except gleason.GleasonError:
            continue
        named = [(position.patient, name) for position, name in found if position.patient]
        assert all(patient == name for patient, name in named), (seed, design)
        complete += len(named) == design.rows * design.columns - len(design.missing)
    assert complete >= least_complete


@pytest.mark.parametrize(
    "design",
    [
        Design(markers=((-2, 0),)),
        Design(markers=((-1, -1),)),
        Design(markers=((-2, 0), (-2, 1), (9.5, 5), (3.5, -1.5)), degrees=7),
        Design(stagger=0.5),
        Design(stagger=-0.5, degrees=-9, markers=((-2.5, 0),)),
        Design(bow=0.8),
        Design(bow=-0.8, aisle=1, degrees=5),
        Design(rows=12, columns=16, fan=0.14),
        Design(rows=1, columns=3),
    ],
)
def test_names_are_right_with_a_map_and_without(tmp_path, design):
    for map_path in (None, design.write_map(tmp_path)):
        layout = lay_out(design.draw()[0], map_path)
        assert len(layout.positions) == design.rows * design.columns
        assert len(layout.strays) == len(design.markers)
        assert [name for _, name in read_out(design, map_path)] == [position.name for position in layout.positions]


@pytest.mark.parametrize("lost", [0, 2, 5])
def test_a_lost_row_fails_until_the_map_names_it(tmp_path, lost):
    design = Design(missing=frozenset((lost, column) for column in range(8)))
    with pytest.raises(gleason.GleasonError, match="more than one way"):
        read_out(design, design.write_map(tmp_path))
    found = read_out(design, design.write_map(tmp_path, unused=design.missing))
    assert len(found) == 40
    assert all(position.name == position.patient == name for position, name in found)


def test_a_row_of_markers_fails_until_the_map_names_it(tmp_path):
    design = Design(rows=2, columns=3, markers=((0, -1), (1, -1), (2, -1)))
    with pytest.raises(gleason.GleasonError, match="`marker` for each core"):
        read_out(design, design.write_map(tmp_path))
    found = read_out(design, write_map(tmp_path, "marker,Marker,marker\nA1,A2,A3\nB1,B2,B3"))
    assert [position.patient for position, _ in found] == [name for _, name in found] == design.draw()[1][:6]


@pytest.mark.parametrize("y", [-1.7, 6.7])
def test_a_row_of_controls_beyond_an_aisle_need_not_be_in_the_map(tmp_path, y):
    design = Design(markers=tuple((x, y) for x in range(8)))
    found = read_out(design, design.write_map(tmp_path))
    assert [position.patient for position, _ in found] == [name for _, name in found] == design.draw()[1][:48]


def test_a_section_that_lies_upside_down_fails(tmp_path):
    design = Design(rows=2, columns=3, markers=((-2, 0),))
    map_path = write_map(tmp_path, "marker,A1,A2,A3\n-,B1,B2,B3")
    assert len(read_out(design, map_path)) == 6
    with pytest.raises(gleason.GleasonError, match="turned or mirrored"):
        read_out(replace(design, degrees=180), map_path)


@pytest.mark.parametrize(
    ("design", "text", "patients"),
    [
        (Design(2, 3, stagger=0.5), "A1,,A2,,A3,\n,B1,,B2,,B3", 6),
        (Design(missing=frozenset({(0, 1)})), "position,patient\nA1,A1\nA2,A2\nC3,C3", 2),
        (Design(), "position,patient" + "".join(f"\n{r}{c},{r}{c}" for r in "ABC" for c in range(1, 9)), 24),
    ],
)
def test_a_chequered_map_and_a_partial_table(tmp_path, design, text, patients):
    found = read_out(design, write_map(tmp_path, text))
    assert [position.patient == name for position, name in found if position.patient] == [True] * patients


@pytest.mark.parametrize("text", ["a,b\nc,d\ne,f", "a,b\nc,d", "position,patient\nZZ999,a"])
def test_a_map_of_another_array_fails(tmp_path, text):
    with pytest.raises(gleason.GleasonError, match="does not fit"):
        read_out(Design(rows=2, columns=3), write_map(tmp_path, text))


def test_scattered_cores_are_no_grid():
    centres = np.random.default_rng(0).uniform(0, 1000, (60, 2))
    with pytest.raises(gleason.GleasonError, match="does not form a grid"):
        lay_out(Spots(centres, np.ones(60), RADIUS))
