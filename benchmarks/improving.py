"""How a model gains from reviews, in the worklist's order and at random. See docs/model.md.

python benchmarks/improving.py SLIDES.csv START WORK [--seeds 1 2 3] [--plot FILE.svg]

SLIDES.csv lists fragments of biopsies, with masks and scores, of which the bundle START has seen none. They are
composed into cores. Each seed tests on another third of them, and reviews the rest. The masks play the reviewer.
"""

import argparse
import json
import logging
import time
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import tifffile

from gleason.cohort.storage import load_result
from gleason.datasets import Entry, Split, assign_folds, read_manifest
from gleason.evaluation.metrics import Ranking
from gleason.geometry import Array
from gleason.labels import UNLABELLED
from gleason.models import Bundle, load_bundle
from gleason.results import Row
from gleason.training.improving.candidates import Candidate, select_model
from gleason.training.improving.examined import StoredSlide, examine_all
from gleason.training.improving.patients import TEST_ONE_IN
from gleason.training.improving.verdict import verdict_on
from gleason.viewer.order import learning_order

REVIEWS = (10, 20, 40)
ORDERS = ("least sure first", "random")
SEEDS = (1, 2, 3)
PATIENTS, CORES_EACH, FRAGMENTS = 12, 8, 5
MPP, GAP, WIDTH, GRID = 0.96, 96, 6144, 128
BUILT_IN = 0.755  # its cross-validated agreement on such cores, from the counts in docs/model.md


@lru_cache(maxsize=16)
def pieces(fragment: Entry) -> list[Array]:
    """Each piece of tissue, with its mask as a fourth channel."""
    mask = cv2.imread(str(fragment.masks[0]), cv2.IMREAD_GRAYSCALE)
    both = np.dstack([tifffile.imread(fragment.image, key=0), mask])
    _, numbers, boxes, _ = cv2.connectedComponentsWithStats((mask[::GRID, ::GRID] != UNLABELLED).astype(np.uint8))
    found = []
    for number, (x, y, width, height, _) in enumerate(boxes[1:], 1):
        own = (numbers[y : y + height, x : x + width] == number).repeat(GRID, 0).repeat(GRID, 1)
        piece = both[GRID * y : GRID * (y + height), GRID * x : GRID * (x + width)].copy()
        piece.view(np.uint32)[~own] = 2**32 - 1  # white, and unlabelled
        found.append(cv2.transpose(piece) if height > width else piece)
    return found


def compose(fragments: Sequence[Entry], path: Path, patient: str, random: np.random.Generator) -> Entry:
    """One core, with the score of the first fragment."""
    core = Entry(path, (path.with_suffix(".png"),), score=fragments[0].score, patient=patient, mpp=MPP)
    flips = random.integers(-1, 2, len(fragments)).tolist()
    if path.exists():
        return core
    parts = [cv2.flip(piece, flip) for each, flip in zip(fragments, flips, strict=True) for piece in pieces(each)]
    places, x, y, tallest = [], GAP, GAP, 0
    for part in sorted(parts, key=len):
        if x + part.shape[1] > WIDTH:
            x, y, tallest = GAP, y + tallest + GAP, 0
        places.append((part, x, y))
        x, tallest = x + part.shape[1] + GAP, max(tallest, len(part))
    height, width = y + tallest + GAP, max(x + part.shape[1] for part, x, _ in places) + GAP
    slide = np.full((-(-height // 8) * 8, width, 4), 255, np.uint8)
    for part, x, y in places:
        slide[y : y + len(part), x : x + part.shape[1]] = part
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imwrite(str(path.with_suffix(".png")), slide[::8, ::8, 3])
    pixels = cv2.cvtColor(slide, cv2.COLOR_RGBA2RGB)
    tifffile.imwrite(path, pixels, tile=(512, 512), compression="jpeg", compressionargs={"level": 90})
    return core


def made_up_patients(fragments: Sequence[Entry], folder: Path) -> list[Entry]:
    """Their cores, of which every other holds a fragment of cancer. No two patients share a fragment."""
    patient_of, cores = assign_folds({each: str(each.score) for each in fragments}, PATIENTS, seed=0), []
    for patient in range(1, PATIENTS + 1):
        own, random = [each for each in fragments if patient_of[each] == patient], np.random.default_rng(patient)
        cancers = [each for each in own if each.score and each.score.grade_group]
        benign = [each for each in own if each not in cancers]
        for number in range(CORES_EACH):
            chosen = [benign[index] for index in random.permutation(len(benign))][:FRAGMENTS]
            if number % 2:
                chosen[0] = cancers[number // 2 % len(cancers)]
            cores.append(compose(chosen, folder / f"{patient}-{number}.tif", str(patient), random))
    return cores


def measure(slides: dict[Entry, StoredSlide], start: Bundle, seed: int, work: Path) -> list[dict[str, object]]:
    test = [each for each in slides if int(each.patient) % len(SEEDS) == seed % len(SEEDS)]
    pool = [each for each in slides if each not in test]
    before = Candidate.on(slides, start, None).answers(test)

    def figures(chosen: Candidate | None) -> dict[str, object]:
        after = replace(Candidate.on(slides, start, chosen.layer), info=chosen.info).answers(test) if chosen else before
        is_cancer = np.array([bool(each.score and each.score.grade_group) for each in test])
        auc = Ranking(np.array([each.cancer_probability for each in after]), is_cancer).auc()
        answers = [(str(each.entry.score), str(each.score or each.call)) for each in after]
        return {"agreement": verdict_on(before, after).after, "auc": float(auc), "answers": answers}

    by_name = {entry.image.stem: entry for entry in pool}
    rows = [Row.of(load_result(slides[entry].result, with_maps=False), name) for name, entry in by_name.items()]
    orders = (learning_order(rows), np.random.default_rng(seed).permutation(list(by_name)).tolist())
    found = [{"seed": seed, "order": order, "reviews": 0, "chosen": "", **figures(None)} for order in ORDERS]
    for order, names in zip(ORDERS, orders, strict=True):
        for count in REVIEWS:
            # As in the command, a share of the reviews goes to test patients, and teaches nothing.
            taught = [by_name[name] for place, name in enumerate(names[:count], 1) if place % TEST_ONE_IN]
            started = time.process_time()
            ran = select_model(start, Split([], taught, []), slides, work, lambda *progress: None)
            found.append({"seed": seed, "order": order, "reviews": count, "chosen": ran.best, **figures(ran.chosen)})
            shown = {name: value for name, value in found[-1].items() if name != "answers"}
            print(shown, ran.rows, f"{time.process_time() - started:.0f} s", flush=True)
    return found


def plot(rows: Sequence[dict[str, object]], path: Path) -> None:
    import matplotlib.pyplot as plt

    plt.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": "gleason"}
    figure, axes = plt.subplots(figsize=(6, 4.4), layout="constrained")
    counts = (0, *REVIEWS)
    for order, colour in zip(ORDERS, ("#0072b2", "#d55e00"), strict=True):
        own = [row for row in rows if row["order"] == order]
        values = np.array([[row["agreement"] for row in own if row["reviews"] == count] for count in counts])
        axes.plot(counts, values, color=colour, alpha=0.3, linewidth=0.8)
        axes.plot(counts, values.mean(axis=1), "o-", color=colour, label=f"{order.capitalize()}: mean, and each seed")
        print(order, dict(zip(counts, values.mean(axis=1).round(3).tolist(), strict=True)))
    axes.axhline(BUILT_IN, color="grey", linestyle="--", label="The built-in model, cross-validated")
    axes.set(xlabel="Cores reviewed", ylabel="Agreement on unseen patients", xticks=counts)
    figure.legend(frameon=False, loc="outside lower center")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("slides", "start", "work"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--seeds", type=int, nargs="+", choices=SEEDS, default=SEEDS)
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    logging.basicConfig()
    start, cores = load_bundle(given.start), made_up_patients(read_manifest(given.slides), given.work / "cores")
    slides, rows = examine_all(cores, start, given.work, lambda *progress: None), []
    for seed in given.seeds:
        kept = given.work / f"seed-{seed}.json"
        if not kept.exists():
            kept.write_text(json.dumps(measure(slides, start, seed, given.work)))
        rows += json.loads(kept.read_text())
    plot(rows, given.plot or given.work / "improving.svg")


if __name__ == "__main__":
    main()
