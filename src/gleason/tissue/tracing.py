"""Following needle cores across breaks and through contacts, by their width and direction.

The middle line of each piece of tissue is cut into arms where it forks or turns sharply. A core is a run of arms
that carry on from each other. A point is the complex number x + iy, in mm.
"""

from collections.abc import Container, Iterable
from dataclasses import dataclass, replace

import numpy as np
import shapely

from gleason.geometry import Array

_STEP_MM = 0.1
_TRIM, _SPAN = 3, 12  # in steps: the end of an arm that a fork distorts, and the stretch that gives a direction
_CHORD = 7  # a turn is measured between two such stretches, which leave out its rounded corner
_TIP_OUTLINE_MM = 1.4  # nearer to a tip than this, the middle line strays into its corners
_MIN_ARM_OUTLINE_MM = 2.4  # a bump with less is no arm
_MIN_CORE_STEPS, _MAX_CORE_WIDTH_MM = 20, 1.3  # any other arm is a flap of the core that it hangs from
_MAX_BEND, _MAX_BREAK_BEND, _MAX_FLAP_BEND = np.radians((32, 42, 55))  # at each side of a link: half of the turn
_MAX_LINK_MM, _MAX_BREAK_MM = 6, 1.5
_MAX_ROUND_BREAK_MM = 0.5  # between round fragments, which point nowhere
_MAX_SIDEWAYS_MM = 0.7  # arms further out of line lie side by side
_SHARED_WIDTH = 1.3


@dataclass(frozen=True, eq=False)
class Arm:
    label: int
    piece: shapely.Polygon
    points: Array
    width: float


def arms_of(label: int, piece: shapely.Polygon) -> list[Arm]:
    """The middle line joins the middles of the chords across the piece, which a triangulation gives."""
    rings = [_spaced(_points(ring))[:-1] for ring in shapely.get_rings(piece)]
    # Holes are numbered far from the outside and from each other, so that every chord to one counts.
    place = {point: 10**6 * index + step for index, ring in enumerate(rings) for step, point in enumerate(ring)}
    corners = _points(shapely.delaunay_triangles(shapely.multipoints(xy(np.array(list(place)))))).reshape(-1, 4)
    corners = corners[shapely.contains_xy(piece, xy(corners[:, :3].mean(axis=1)))]
    apart = np.abs(np.diff(np.reshape([place[point] for point in corners.flat], (-1, 4))))
    outline_mm = np.minimum(apart, np.abs(len(rings[0]) - apart)) * _STEP_MM
    is_fork = (outline_mm > _TIP_OUTLINE_MM).all(axis=1, keepdims=True)
    is_chord = outline_mm > np.where(is_fork, _MIN_ARM_OUTLINE_MM, _TIP_OUTLINE_MM)
    middles = (corners[:, 1:] + corners[:, :-1]) / 2
    links = xy(middles[is_chord & (is_chord.sum(axis=1) == 2)[:, None]]).reshape(-1, 2, 2)
    lines = shapely.get_parts(shapely.line_merge(shapely.MultiLineString(list(links))))
    stretches = (each for line in lines for each in _cut_at_turns(_spaced(_points(line.simplify(_STEP_MM / 2)))))
    forks = corners[is_chord.all(axis=1), :3].mean(axis=1)
    found = [_clear_of(forks, stretch) for stretch in stretches if len(stretch) > 2 * _TRIM + 1]
    if not found or piece.length**2 < 25 * piece.area:  # too short to curve: its longest direction will do
        short, long = sorted(np.diff(_points(piece.oriented_envelope)[:3]), key=abs)
        reach = 0.01 if abs(long) < 1.5 * abs(short) else 0.25
        found = [_spaced(_points(piece.centroid) + long * np.array([-reach, reach]))]
    edge = np.concatenate(rings)
    return [Arm(label, piece, line, 2 * np.median(np.abs(line[::3, None] - edge).min(axis=1))) for line in found]


def trace_cores(arms: list[Arm], heaps: Container[int]) -> list[list[Arm]]:
    """The arms of each core, in order and in one direction. Every piece is in some core, and a heap in only one."""
    unused = sorted(arms, key=lambda arm: arm.width / len(arm.points))
    cores, traced = [], set()
    while unused:
        before, core = set(unused), [unused.pop(0)]
        for _ in range(2):
            core = [replace(arm, points=arm.points[::-1]) for arm in reversed(_followed(core, arms, unused))]
        own = before.difference(unused)
        steps = sum(len(arm.points) for arm in own if arm.width < _MAX_CORE_WIDTH_MM)
        if steps >= _MIN_CORE_STEPS or not any(arm.label in traced for arm in core):
            cores.append(core)
            traced |= {arm.label for arm in core}
            unused = [arm for arm in unused if not (arm.label in traced and arm.label in heaps)]
        else:
            unused += [arm for arm in arms if arm in own and arm.label not in traced]
    return cores


def meets_another(core: list[Arm], arms: list[Arm], heaps: Container[int]) -> bool:
    """Whether a core runs into a long piece of tissue that is not its own, and so could be a part of it."""
    own = {arm.label for arm in core}
    pieces = [arm.piece for arm in arms if len(arm.points) >= _SPAN and arm.label not in own and arm.label not in heaps]
    is_long = any(len(arm.points) >= _MIN_CORE_STEPS and arm.label not in heaps for arm in core)
    return is_long and bool(
        shapely.intersects(shapely.LineString(xy(line_of(core, _MAX_BREAK_MM + 0.5))), pieces).any()
    )


def line_of(arms: list[Arm], beyond_mm: float = 0.001) -> Array:
    """Through the arms, and straight on at both ends."""
    line = _spaced(np.concatenate([arm.points for arm in arms]))
    first, last = line[[0, -1]] + beyond_mm * np.exp(
        1j * np.angle([line[0] - line[:_SPAN][-1], line[-1] - line[-_SPAN:][0]])
    )
    return np.concatenate([[first], line, [last]])


def xy(points: Array) -> Array:
    return np.column_stack([points.real, points.imag])


def _clear_of(forks: Array, line: Array) -> Array:
    first, last = (_TRIM * (np.abs(forks - end) < 0.6).any() for end in line[[0, -1]])
    return line[first : len(line) - last]


def _cut_at_turns(line: Array) -> list[Array]:
    directions = line[_CHORD:] - line[:-_CHORD]
    turns = np.abs(np.angle(directions[_SPAN:] * directions[:-_SPAN].conj()))
    if turns.max(initial=0) < 2 * _MAX_BEND:
        return [line]
    corner = turns.argmax() + (_SPAN + _CHORD) // 2
    return [*_cut_at_turns(line[: corner - _TRIM]), *_cut_at_turns(line[corner + _TRIM :])]


def _followed(core: list[Arm], arms: list[Arm], unused: list[Arm]) -> list[Arm]:
    """`core` with the arms that carry on from its end. Two cores can lie side by side in one that is wide enough."""
    width = min(arm.width for arm in core)
    shared = [arm for arm in arms if arm.label == core[-1].label and arm.width > _SHARED_WIDTH * width]
    free = dict.fromkeys([*unused, *shared])
    while True:
        end = replace(core[-1], points=line_of(core)[1:-1], width=width)
        for cost, arm, points in _ways(end, free):
            rivals = (other for other in unused if other is not arm and len(other.points) > _SPAN)
            back = replace(arm, points=points[::-1])
            if arm in shared or not any(
                other < cost and ((way[0] - points[0]) / (end.points[-1] - points[0])).real > 0
                for other, _, way in _ways(back, rivals)
            ):
                break
        else:
            return core
        del free[arm]
        if arm in unused:
            unused.remove(arm)
        if arm in shared:  # keep to the side that this core comes from
            normals = 1j * np.exp(1j * np.angle(np.gradient(points)))
            side = np.sign(((end.points[-1] - points[0]) / normals[0]).real)
            points = points + side * normals * (arm.width - width) / 2
        core = [*core, replace(arm, points=points)]


def _ways(end: Arm, arms: Iterable[Arm]) -> list[tuple[float, Arm, Array]]:
    """The arms that could carry on from `end`, the best first, each with its cost and its points in that direction."""
    ways = []
    for arm in arms:
        # A core may break in a tight bend, where only a short stretch gives its direction.
        spans = [_SPAN] if arm.label == end.label else [_SPAN, _SPAN // 2]
        for points in (arm.points, arm.points[::-1]):
            if abs(points[0] - end.points[-1]) < _MAX_LINK_MM:
                ways.append((min(_cost(end, arm, points, steps) for steps in spans), arm, points))
    return sorted((way for way in ways if way[0] < np.inf), key=lambda way: way[0])


def _cost(end: Arm, arm: Arm, points: Array, steps: int) -> float:
    """How badly `arm`, run through as `points`, carries on from `end`. Infinite if it does not."""
    link = points[0] - end.points[-1]
    spans = (end.points[-1] - end.points[-steps:][0], points[:steps][-1] - points[0])
    directions = np.array([span / abs(span) for span in spans if abs(span) > _STEP_MM])
    bend = np.abs(np.angle(directions * np.conj(link))).max(initial=0)
    is_flap = min(len(end.points), len(points)) < _MIN_CORE_STEPS
    sideways = abs((link * np.exp(-1j * np.angle(directions.sum()))).imag) if len(directions) else 0
    limit = _MAX_FLAP_BEND if is_flap else _MAX_BEND if arm.label == end.label else _MAX_BREAK_BEND
    if bend > limit or sideways > _MAX_SIDEWAYS_MM:
        return np.inf
    path = xy(end.points[-1] + link * np.linspace(0, 1, 100))
    gap = abs(link) * np.mean(~shapely.contains_xy(end.piece, path) & ~shapely.contains_xy(arm.piece, path))
    if gap > (_MAX_BREAK_MM if len(directions) else _MAX_ROUND_BREAK_MM):
        return np.inf
    return float(
        (2 * len(directions) - 1) * bend + 2 * gap + sideways + abs(np.log(arm.width / end.width)) + abs(link) / 10
    )


def _spaced(line: Array) -> Array:
    along = np.append(0, np.abs(np.diff(line)).cumsum())
    return np.interp(np.linspace(0, along[-1], round(along[-1] / _STEP_MM) + 2), along, line)


def _points(shape: shapely.Geometry) -> Array:
    points: Array = shapely.get_coordinates(shape) @ (1, 1j)
    return points
