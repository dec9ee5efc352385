"""Splits and folds, which keep patients and twins whole."""

import shutil
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
from helpers import save
from hypothesis import given
from hypothesis import strategies as st
from labs import age_files

from gleason import GleasonError
from gleason.datasets import Entry, cross_validation_splits, mark_twins, parted_twins, split_entries
from gleason.datasets.splits import independent_sources


@given(st.lists(st.integers(0, 12), min_size=8, max_size=40).filter(lambda ids: len(set(ids)) > 4), st.integers(0, 99))
def test_no_patient_is_on_two_sides_of_a_split_and_unknown_ones_only_train(ids, seed):
    entries = [Entry(Path(f"{number}.png"), patient=str(patient or "")) for number, patient in enumerate(ids)]
    parts = list(vars(split_entries(entries, 0.2, 0.2, seed)).values())
    patients = [{entry.patient for entry in part} for part in parts]
    assert sum(map(len, parts)) == len(entries)
    assert sum(map(len, patients)) == len(set(ids))
    assert all(part and "" not in part for part in patients[1:])


@given(st.lists(st.tuples(st.integers(0, 25), st.sampled_from("aaaabc")), min_size=30, max_size=60), st.integers(0, 99))
def test_cross_validation_holds_each_image_out_once_with_its_patient_or_its_whole_site(images, seed):
    images += [(100 + number, "d") for number in range(6)]
    entries = [Entry(Path(str(n)), patient=str(who or ""), site=site) for n, (who, site) in enumerate(images)]
    splits = cross_validation_splits(entries, 3, seed)
    assert Counter(entry for split in splits for entry in split.validation) == Counter(entries)
    for split in splits:
        assert len(split.train) + len(split.validation) == len(entries)
        for one, other in ((split.train, split.validation), (split.validation, split.train)):
            assert not {entry.patient for entry in one} & {entry.patient for entry in other} - {""}
            assert not {entry.site for entry in one if not entry.patient} & {entry.site for entry in other}


def test_a_split_column_is_obeyed_and_images_without_patients_are_not_split_silently():
    entries = [Entry(Path(str(n)), patient=str(n), split="test" if n < 3 else "train") for n in range(10)]
    split = split_entries(entries, 0.2, 0, 0)
    assert (split.test, len(split.validation)) == (entries[:3], 1)
    with pytest.raises(GleasonError, match="split_by=scan"):
        split_entries([Entry(Path(str(n))) for n in range(10)], 0.2, 0, 0)


@given(st.lists(st.sampled_from(["", "", "", "a", "b", "c"]), min_size=30, max_size=30), st.integers(0, 99))
def test_twins_stay_together_in_every_split_and_fold(twins, seed):
    entries = [Entry(Path(str(n)), patient=str(n // 2), twin_group=twin) for n, twin in enumerate(twins + [""] * 12)]
    for by in ("patient", "scan"):
        for split in (split_entries(entries, 0.2, 0.2, seed, by), *cross_validation_splits(entries, 3, seed, by)):
            sides = [{entry.twin_group for entry in side} - {""} for side in vars(split).values()]
            assert sum(map(len, sides)) == len(set(twins) - {""})
            assert not parted_twins(split)


def test_twins_follow_the_split_column_and_are_reported_where_it_parts_them():
    rows = [("train", "a"), ("test", "a"), ("", "a"), ("test", "b"), ("", "b"), ("", ""), ("", "")]
    entries = [
        Entry(Path(f"{n}.png"), patient=str(n), split=side, twin_group=twin) for n, (side, twin) in enumerate(rows)
    ]
    split = split_entries(entries, 0.2, 0, 0)
    assert [entry.patient for entry in split.test] == ["1", "3", "4"]
    assert entries[2] in split.train
    (warning,) = parted_twins(split)
    assert warning.startswith("0.png (train) and 1.png (test) are twins")


def test_twins_join_a_patient_and_a_site_into_one_source():
    rows = [("p1", "a"), ("p1", ""), ("", "a"), ("", ""), ("p2", "")]
    entries = [
        Entry(Path(str(n)), patient=patient, site="s", twin_group=twin) for n, (patient, twin) in enumerate(rows)
    ]
    assert list(independent_sources(entries).values()) == ["patient p1"] * 4 + ["patient p2"]


def biopsy(seed):
    """At 20 µm/px. All have one size and nearly one shape, so that only their detail tells them apart."""
    random = np.random.default_rng(seed)
    x = np.linspace(-1, 1, 12)
    line = np.column_stack([160 + 130 * x, 60 + 20 * x**2 + random.normal(0, 1.5, 12)]).astype(np.int32)
    tissue = cv2.polylines(np.zeros((140, 320), np.uint8), [line], False, 1, 24)
    shade = cv2.GaussianBlur(random.normal(size=tissue.shape), (0, 0), 1.5)[..., None] * 120
    return np.where(tissue[..., None], (np.array([200, 120, 180]) + shade).clip(0, 255), 255).astype(np.uint8)


def test_copies_and_near_copies_are_twins_and_other_biopsies_are_not(tmp_path):
    first = biopsy(0)
    askew = cv2.warpAffine(first, cv2.getRotationMatrix2D((160, 70), 9, 1), (340, 170), borderValue=(255, 255, 255))
    alike = {"0.png": first, "lossy.jpg": first, "askew.png": askew, "turned.png": np.rot90(first)[::-1]}
    alike["tinted.png"] = (first * np.array([0.97, 0.92, 0.95])).astype(np.uint8)
    entries = [Entry(save(tmp_path / name, pixels), mpp=20) for name, pixels in alike.items()]
    entries.append(Entry(save(tmp_path / "finer.png", cv2.resize(first, None, fx=2, fy=2)), mpp=10))
    entries.append(Entry(shutil.copyfile(tmp_path / "0.png", tmp_path / "copy.png"), mpp=10))
    others = [Entry(save(tmp_path / f"{seed}.png", biopsy(seed)), mpp=20) for seed in range(1, 25)]
    groups = [entry.twin_group for entry in mark_twins([*entries, *others, Entry(tmp_path / "absent.png")])]
    assert groups[0]
    assert groups == [groups[0]] * len(entries) + [""] * 25


def test_only_new_and_changed_images_are_read_again(tmp_path, monkeypatch):
    age_files(monkeypatch)
    entries = [Entry(save(tmp_path / f"{seed}.png", biopsy(seed)), mpp=20) for seed in range(3)]
    assert not any(entry.twin_group for entry in mark_twins(entries, tmp_path / "cache.json"))
    save(entries[2].image, biopsy(0)[::-1])
    marked = mark_twins(entries, tmp_path / "cache.json")
    assert [bool(entry.twin_group) for entry in marked] == [True, False, True]
    monkeypatch.setattr("gleason.datasets.twins.open_slide", None)
    assert mark_twins(entries, tmp_path / "cache.json") == marked
