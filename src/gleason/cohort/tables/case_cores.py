"""The needle cores of a case, each with its levels on all the slides of its block or part."""

from collections.abc import Hashable, Sequence
from itertools import product, starmap

from gleason.results import Row
from gleason.results.case import CaseCore, CoreLevel
from gleason.tissue.levels import Likeness, likeness


def cores_of(rows: Sequence[Row]) -> list[CaseCore]:
    """Within a block, a core needs only to be like one other, but is then in doubt. Within a part, it must be sure."""
    cores: list[CaseCore] = []
    for row in rows:
        earlier = [core for core in cores if any(row.place) and core.levels[0].row.place == row.place]
        for sections in row.final.levels:
            levels = [CoreLevel(row, section) for section in sections]
            likenesses = {core: max(starmap(_likeness, product(core.levels, levels))) for core in earlier}
            best = max(likenesses.values(), default=Likeness.DIFFERENT)
            like = [core for core in earlier if best and likenesses[core] is best]
            if best is Likeness.SAME or (row.result.block and len(like) == 1):
                like[0].levels.extend(levels)
                like[0].doubts.extend([] if best is Likeness.SAME else levels)
                earlier.remove(like[0])
            else:
                rivals = like or [core for core in earlier if _may_be_levels(core.levels[0], levels[0])]
                cores.append(CaseCore(levels, [core.levels[0] for core in rivals[:1]]))
    return cores


def least_counts(rows: Sequence[Row], cores: Sequence[CaseCore]) -> tuple[int, int]:
    """The fewest positive cores, and the fewest in all, that these slides can hold."""
    counted: set[Hashable] = set(cores)
    positive: set[Hashable] = {core for core in cores if core.findings.call == "cancer"}
    positive_count = len(positive)
    for row in rows:
        possible = _possible_cores(row, cores)
        counted |= possible
        if row.final.call == "cancer" and not possible & positive:  # a typed score, which one core is enough for
            positive_count += 1
            positive |= possible
    return positive_count, len(counted)


def _possible_cores(row: Row, cores: Sequence[CaseCore]) -> set[Hashable]:
    """The cores on a slide. If none was traced, it holds one all the same, for which its place or its row stands."""
    if traced := [core for core in cores if any(level.row is row for level in core.levels)]:
        return set(traced)
    if row.specimen == "biopsy" and any(row.place):  # it may be a level of any core of its part and block
        return {core for core in cores if core.levels[0].row.place == row.place} or {row.place}
    return {id(row)}


def _likeness(one: CoreLevel, other: CoreLevel) -> Likeness:
    are_fragments = not (one.section.number or other.section.number)
    return Likeness.ALIKE if are_fragments else likeness(one.section.profile, other.section.profile)


def _may_be_levels(*levels: CoreLevel) -> bool:
    """Of sections that do not match: a block's should have, and some have no profile to match by."""
    is_open = all(level.section.number and not level.is_parted for level in levels)
    return is_open and any(level.row.result.block or not level.section.profile for level in levels)
