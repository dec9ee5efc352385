"""Dividing images so that no patient is on both sides."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from gleason.datasets.manifest import Entry
from gleason.errors import UsageError

T = TypeVar("T", bound=Hashable)


@dataclass(frozen=True)
class Split:
    train: list[Entry]
    validation: list[Entry]
    test: list[Entry]


def split_entries(
    entries: Sequence[Entry], validation: float, test: float, seed: int, by: Literal["patient", "scan"] = "patient"
) -> Split:
    """Hold out a share `test` of the patients, then a share `validation` of the rest, evenly by diagnosis.

    A manifest's `split` column is obeyed. Images with no patient could be anyone's, so they only train.
    """
    groups: dict[str, list[Entry]] = defaultdict(list)
    for entry in entries:
        groups[entry.patient if by == "patient" else str(entry.image)].append(entry)
    parts = {name: _stated_part(name, members) for name, members in groups.items() if name}
    free = [name for name, part in parts.items() if not part]
    strata = {name: max(map(_diagnosis, groups[name])) for name in free}
    for part, share in (("test", test), ("validation", validation)):
        if share and part not in parts.values():
            free = [name for name in parts if parts[name] == ""] or [n for n in parts if parts[n] == "train"]
            order = stratified_order({name: strata.get(name, "") for name in free}, seed)
            count = max(1, round(share * len(order))) if order else 0
            parts.update({order[int((step + 0.5) * len(order) / count)]: part for step in range(count)})

    def members(part: str) -> list[Entry]:
        return [e for name, group in groups.items() for e in group if (parts.get(name, e.split) or "train") == part]

    split = Split(members("train"), members("validation"), members("test"))
    if not split.train or not split.validation or (test and not split.test):
        raise UsageError(
            f"too few {by}s ({len(parts)}) to keep some apart for {'testing and ' if test else ''}validation; fill in "
            "the manifest's patient column or, if no two images share a patient, use --set split_by=scan"
        )
    return split


def cross_validation_splits(
    entries: Sequence[Entry], folds: int, seed: int, by: Literal["patient", "scan"] = "patient"
) -> list[Split]:
    """Splits that hold each image out once: by patient, evenly by diagnosis.

    A site that names no patients, or too few to give each fold two, is held out whole, and so tried as a new lab.
    """
    units = {entry: entry.patient if by == "patient" else str(entry.image) for entry in entries}
    by_site: dict[str, set[str]] = defaultdict(set)
    for entry, unit in units.items():
        by_site[entry.site].add(unit)
    whole = {site for site, members in by_site.items() if "" in members or len(members) < 2 * folds}
    # Whatever shares a patient with such a site goes with it.
    linked: dict[str, frozenset[str]] = {}
    for site in sorted(whole):
        members = {f"site {site}", *(f"unit {unit}" for unit in by_site[site] if unit)}
        group = frozenset(members.union(*(linked.get(member, ()) for member in members)))
        linked |= dict.fromkeys(group, group)
    groups: dict[Entry, str] = {}
    strata: dict[str, str] = {}
    for entry, unit in units.items():
        key = f"unit {unit}" if unit else f"site {entry.site}"
        name = groups[entry] = min(linked.get(key, [key]))
        strata[name] = "" if key in linked else max(strata.get(name, ""), _diagnosis(entry))
    if len(strata) < folds:
        raise UsageError(f"too few {by}s and sites ({len(strata)}) for {folds} folds")
    fold_of = assign_folds(strata, folds, seed)
    folded = [(entry, fold_of[groups[entry]]) for entry in entries]
    return [
        Split([entry for entry, own in folded if own != fold], [entry for entry, own in folded if own == fold], [])
        for fold in range(1, folds + 1)
    ]


def stratified_order(strata: dict[T, str], seed: int) -> list[T]:
    """The keys shuffled, then sorted by stratum: items taken at even steps then represent every stratum."""
    keys = sorted(strata, key=str)
    return sorted((keys[index] for index in np.random.default_rng(seed).permutation(len(keys))), key=strata.__getitem__)


def assign_folds(strata: dict[T, str], folds: int, seed: int) -> dict[T, int]:
    """Deal the keys into folds, numbered from 1, evenly by stratum."""
    return {key: position % folds + 1 for position, key in enumerate(stratified_order(strata, seed))}


def _diagnosis(entry: Entry) -> str:
    return f"{entry.score or ''} {entry.label or ''} {entry.site}"


def _stated_part(name: str, members: Sequence[Entry]) -> str:
    stated = sorted({entry.split for entry in members if entry.split})
    if len(stated) > 1:
        raise UsageError(f"the split column puts {name} in both {' and '.join(stated)}")
    return stated[0] if stated else ""
