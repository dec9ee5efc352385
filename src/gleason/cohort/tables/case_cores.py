"""The needle cores of a case, each with its levels on all the slides of its block or part."""

from collections.abc import Sequence

from gleason.results import Row
from gleason.results.case import CaseCore, Level
from gleason.tissue.levels import Likeness, likeness


def cores_of(rows: Sequence[Row]) -> list[CaseCore]:
    """Within a named block, a core needs only to be like one other. Within a part, it must surely be the same."""
    cores: list[CaseCore] = []
    for row in rows:
        place = (row.result.part, row.result.block)
        earlier = [core for core in cores if any(place) and core.place == place]
        for sections in row.final.levels:
            levels = [Level(row, section) for section in sections]
            likenesses = {core: _likeness(core, levels) for core in earlier}
            best = max(likenesses.values(), default=Likeness.DIFFERENT)
            like = [core for core in earlier if best and likenesses[core] is best]
            if best is Likeness.SAME or (row.result.block and len(like) == 1):
                like[0].levels.extend(levels)
                earlier.remove(like[0])
            else:
                rivals = like or (earlier if row.result.block and sections[0].number else [])
                cores.append(CaseCore(levels, [core.levels[0] for core in rivals]))
    return cores


def _likeness(core: CaseCore, levels: Sequence[Level]) -> Likeness:
    return max(likeness(one.section.profile, other.section.profile) for one in core.levels for other in levels)
