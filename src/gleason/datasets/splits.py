"""Dividing images so that no patient, and no tissue, is on both sides."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, TypeVar

import numpy as np

from gleason.datasets.entry import Entry
from gleason.datasets.manifest import SPLITS
from gleason.datasets.twins import DisjointSets
from gleason.errors import UsageError

T = TypeVar("T", bound=Hashable)
Unit = Literal["patient", "scan"]


@dataclass(frozen=True)
class Split:
    train: list[Entry]
    validation: list[Entry]
    test: list[Entry]


def split_entries(entries: Sequence[Entry], validation: float, test: float, seed: int, by: Unit = "patient") -> Split:
    """Hold out a share `test` of the patients, then a share `validation` of the rest, evenly by diagnosis.

    A manifest's `split` column is obeyed. Images with no patient could be anyone's, so they only train.
    Patients whose images are twins count as one.
    """
    stated = _stated_parts(entries, by)
    groups = _inseparable(entries, by)

    def fixed_part(entry: Entry) -> str:
        unit = _unit(entry, by)
        return stated.get(unit, "") if unit else entry.split or "train"

    parts: dict[str, str] = {}
    movable = []
    for name, members in groups.items():
        fixed = {fixed_part(entry) for entry in members} - {""}
        if len(fixed) > 1:
            parts[name] = "train"  # for those of its members that the split column leaves free
        else:
            parts[name] = fixed.pop() if fixed else ""
            if all(_unit(entry, by) for entry in members):
                movable.append(name)
    strata = {name: max(map(_diagnosis, groups[name])) for name in movable}
    held_out: dict[str, str] = {}
    for part, share in (("test", test), ("validation", validation)):
        if share and part not in stated.values():
            left = [name for name in movable if name not in held_out]
            free = [name for name in left if not parts[name]] or [name for name in left if parts[name] == "train"]
            order = stratified_order({name: strata[name] for name in free}, seed)
            count = max(1, round(share * len(order))) if order else 0
            held_out |= {order[int((step + 0.5) * len(order) / count)]: part for step in range(count)}

    by_part: dict[str, list[Entry]] = {part: [] for part in SPLITS}
    for name, members in groups.items():
        for entry in members:
            by_part[held_out.get(name) or fixed_part(entry) or parts[name] or "train"].append(entry)
    split = Split(**by_part)
    if not split.train or not split.validation or (test and not split.test):
        twins = ", counting those with twin images as one" if any(entry.twin_group for entry in entries) else ""
        raise UsageError(
            f"too few {by}s ({len(movable)}{twins}) to keep some apart for {'testing and ' if test else ''}"
            "validation; fill in the manifest's patient column or, if no two images share a patient, "
            "use --set split_by=scan"
        )
    return split


def cross_validation_splits(entries: Sequence[Entry], folds: int, seed: int, by: Unit = "patient") -> list[Split]:
    """Splits that hold each image out once, with its twins: by patient, evenly by diagnosis.

    A site that names no patients, or too few to give each fold two, is held out whole, and so tried as a new lab.
    """
    units: dict[str, set[str]] = defaultdict(set)
    for entry in entries:
        units[entry.site].add(_unit(entry, by))
    whole_sites = {site for site, members in units.items() if "" in members or len(members) < 2 * folds}
    groups = _inseparable(entries, by, whole_sites)
    if len(groups) < folds:
        raise UsageError(f"too few {by}s and sites ({len(groups)}) for {folds} folds")
    strata = {}
    for name, members in groups.items():
        holds_a_site = any(entry.site in whole_sites for entry in members)
        strata[name] = "" if holds_a_site else max(map(_diagnosis, members))
    fold_of = {entry: fold for name, fold in assign_folds(strata, folds, seed).items() for entry in groups[name]}
    splits = []
    for fold in range(1, folds + 1):
        train = [entry for entry in entries if fold_of[entry] != fold]
        validation = [entry for entry in entries if fold_of[entry] == fold]
        splits.append(Split(train, validation, []))
    return splits


def parted_twins(split: Split) -> list[str]:
    """A warning for each set of twins that lies on several sides, which only a `split` column can bring about."""
    sides: dict[str, dict[str, Entry]] = defaultdict(dict)
    for part in SPLITS:
        for entry in getattr(split, part):
            if entry.twin_group:
                sides[entry.twin_group].setdefault(part, entry)
    warnings = []
    for twins in sides.values():
        if len(twins) > 1:
            listed = " and ".join(f"{entry.image.name} ({part})" for part, entry in twins.items())
            warnings.append(
                f"{listed} are twins: the same image, or near-identical ones. The manifest's split column parts "
                "them, so the figures flatter the model."
            )
    return warnings


def independent_sources(entries: Sequence[Entry]) -> dict[Entry, str]:
    """Each entry's `source`, under one name for all the sources that twins join."""
    links = DisjointSets()
    for entry in entries:
        if entry.twin_group:
            links.join(entry.source, _twins_name(entry))
    return {entry: links.root(entry.source) for entry in entries}


def diagnoses(entries: Sequence[Entry], sources: Mapping[Entry, str]) -> dict[str, str]:
    """The stratum of each source that these entries have: its worst diagnosis."""
    return {sources[entry]: _diagnosis(entry) for entry in sorted(entries, key=_severity)}


def _severity(entry: Entry) -> tuple[int, str]:
    return entry.any_score.grade_group if entry.any_score else -1, _diagnosis(entry)


def _twins_name(entry: Entry) -> str:
    return f"with twins {entry.twin_group}"  # which sorts after any patient or site, and so never names a group


def _unit(entry: Entry, by: Unit) -> str:
    """What a split keeps whole. Empty for an image whose patient is not known."""
    return entry.patient if by == "patient" else str(entry.image)


def _inseparable(entries: Sequence[Entry], by: Unit, whole_sites: Collection[str] = ()) -> dict[str, list[Entry]]:
    """The entries in named groups, such that no unit, no set of twins and none of `whole_sites` is in two."""
    links = DisjointSets()
    names = []
    for number, entry in enumerate(entries):
        unit = _unit(entry, by)
        name = f"unit {unit}" if unit else f"unknown {number:09}"
        names.append(name)
        if entry.twin_group:
            links.join(name, _twins_name(entry))
        if entry.site in whole_sites:
            links.join(name, f"site {entry.site}")
    groups: dict[str, list[Entry]] = defaultdict(list)
    for name, entry in zip(names, entries, strict=True):
        groups[links.root(name)].append(entry)
    return groups


def stratified_order(strata: dict[T, str], seed: int) -> list[T]:
    """The keys shuffled, then sorted by stratum: items taken at even steps then represent every stratum."""
    keys = sorted(strata, key=str)
    return sorted((keys[index] for index in np.random.default_rng(seed).permutation(len(keys))), key=strata.__getitem__)


def assign_folds(strata: dict[T, str], folds: int, seed: int) -> dict[T, int]:
    """Deal the keys into folds, numbered from 1, evenly by stratum."""
    return {key: position % folds + 1 for position, key in enumerate(stratified_order(strata, seed))}


def _diagnosis(entry: Entry) -> str:
    return f"{entry.any_score or ''} {entry.label or ''} {entry.site}"


def _stated_parts(entries: Sequence[Entry], by: Unit) -> dict[str, str]:
    """The side that the `split` column gives to each unit for which it gives one."""
    stated: dict[str, str] = {}
    for entry in entries:
        unit = _unit(entry, by)
        if unit and entry.split and stated.setdefault(unit, entry.split) != entry.split:
            raise UsageError(
                f"the split column puts {unit} in both {' and '.join(sorted((stated[unit], entry.split)))}"
            )
    return stated
