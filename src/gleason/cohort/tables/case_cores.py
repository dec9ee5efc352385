"""The needle cores of a case, each with its levels on all the slides of its block or part."""

from collections.abc import Sequence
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


def _likeness(one: CoreLevel, other: CoreLevel) -> Likeness:
    are_fragments = not (one.section.number or other.section.number)
    return Likeness.ALIKE if are_fragments else likeness(one.section.profile, other.section.profile)


def _may_be_levels(*levels: CoreLevel) -> bool:
    """Of sections that do not match: a block's should have, and some have no profile to match by."""
    is_open = all(level.section.number and not level.is_parted for level in levels)
    return is_open and any(level.row.result.block or not level.section.profile for level in levels)
